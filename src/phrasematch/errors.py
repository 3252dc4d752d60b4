"""The error that users are meant to see, and the pieces of its messages."""

import copy
import difflib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

Settings = TypeVar("Settings", bound=BaseModel)

# What other libraries and public notebooks call our settings.
OTHER_NAMES = {
    "learning_rate": ("lr", "encoder_lr", "backbone_lr"),
    "head_learning_rate": ("head_lr", "decoder_lr"),
    "batch_tokens": ("batch_size", "bs", "train_batch_size", "per_device_train_batch_size"),
    "backbone": ("model", "model_name", "model_name_or_path"),
    "epochs": ("num_epochs", "num_train_epochs"),
    "accumulation": ("gradient_accumulation_steps",),
    "weight_decay": ("wd",),
    "warmup": ("warmup_ratio",),
    "clip": ("max_grad_norm",),
    "precision": ("fp16", "bf16", "amp"),
}


class PhraseMatchError(Exception):
    """A problem that the user can mend. The message is the cause, and then the remedy.

    A caller that knows a better remedy uses `with_remedy`, and never cuts the message.
    """

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        if not self.remedy:
            return self.cause
        separator = "\n" if "\n" in self.cause else " "
        return f"{self.cause}{separator}{self.remedy}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `copy` and `pickle` rebuild a subclass whose constructor takes other arguments."""
        return Exception.__new__, (type(self), *self.args), vars(self)

    def with_remedy(self, remedy: str) -> Self:
        error = copy.copy(self)
        error.remedy = remedy
        return error


class MissingColumnError(PhraseMatchError):
    """A table was read, and is not of the kind that was asked for."""


class InvalidSettingsError(PhraseMatchError):
    """Each of `problems` is a sentence about one setting."""

    def __init__(self, origin: str, problems: list[str]) -> None:
        super().__init__(f"{origin}: " + "\n  ".join(problems))
        self.problems = problems


class TrainingFailedError(PhraseMatchError):
    """These settings do not train here, but others may. A search notes it and goes on.

    `outcome` is a word or two for a table, such as "out of memory".
    """

    def __init__(self, outcome: str, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.outcome = outcome


def check_count(name: str, count: object) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise PhraseMatchError(f"{name} is {count!r}, and must be a whole number, 1 or more.")


def quoted(text: str) -> str:
    """Show a user's text short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quoted_list(texts: Iterable[str], limit: int = 5) -> str:
    """The first few, and how many more there are."""
    texts = list(texts)
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(quoted, texts[:limit])) + rest


def suggestion(typed: str, known: Iterable[str]) -> str:
    spellings = {_bare(name): name for name in known}
    for ours, others in OTHER_NAMES.items():
        if ours in spellings and _bare(typed) in others:
            unit = " It counts tokens, not pairs." if ours == "batch_tokens" else ""
            return f" Here that is {spellings[ours]}.{unit}"
    close = difflib.get_close_matches(_bare(typed), spellings, n=1, cutoff=0.75)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


def _bare(name: str) -> str:
    """All flags begin alike, and a setting is spelt with either kind of stroke."""
    return name.lstrip("-").replace("-", "_")


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    lines = []
    for name in {**before, **after}:
        was = before.get(name, "absent")
        now = after.get(name, "absent")
        if was != now:
            lines.append(f"{name}: was {was}, now {now}")
    return lines


def first_line(error: BaseException) -> str:
    """A library's reason, cut to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


def validated_as(kind: type[Settings], settings: Mapping[str, Any], origin: str) -> Settings:
    """Build the settings, or report every problem at once."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                problems.append(f"{name} is not a setting.{suggestion(name, kind.model_fields)}")
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{name} is {problem['input']!r}. {reason[0].upper()}{reason[1:]}.")
        raise InvalidSettingsError(origin, problems) from None


def taken_from(kind: type[Settings], settings: dict[str, Any]) -> Settings:
    """Build them from their own entries, which leave `settings`."""
    entries = {name: settings.pop(name) for name in kind.model_fields if name in settings}
    return validated_as(kind, entries, "settings")
