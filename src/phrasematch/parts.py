"""The six parts of a run that are code, and how a setting names one. No torch.

A setting holds a dotted name with literal arguments, such as `torch.optim.SGD(momentum=0.9)`. A
built-in choice is a short name for one. Since that is text, it is stored, compared and searched
like any other setting.

Stored text is not trusted. Only `adopted` and `import_code` import anything, and they get only
what the user stated. For a name in a model's folder, `find` gives at most a subclass of `ModelPart`
that this process has already defined.
"""

import ast
import importlib
import inspect
import math
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from phrasematch.errors import PhraseMatchError, first_line

Result = TypeVar("Result")
Settings = Mapping[str, Any]
Probes = Mapping[str, list[float]]
"""For each part of the user's own, what it computes for fixed inputs."""

AUTO = "auto"
"""The network chooses, by its backbone and its other settings."""
CHOICES = {
    "head": {
        AUTO: "",
        "linear": "phrasematch.model.head.LinearHead",
        "two-pass": "phrasematch.model.head.TwoPassHead",
    },
    "pooling": {
        AUTO: "",
        "mean": "phrasematch.model.head.MeanPooling",
        "first": "phrasematch.model.head.FirstPooling",
        "last": "phrasematch.model.head.LastPooling",
        "attention": "phrasematch.model.head.AttentionPooling",
        "joined": "phrasematch.model.head.JoinedPooling",
    },
    "template": {"plain": "phrasematch.features.templates.Template"},
    "optimizer": {"adamw": "phrasematch.training.optimizers.adamw"},
    "schedule": {
        "linear": "phrasematch.training.optimizers.linear",
        "cosine": "phrasematch.training.optimizers.cosine",
        "constant": "phrasematch.training.optimizers.constant",
        "slanted-triangular": "phrasematch.training.optimizers.slanted_triangular",
    },
    "loss": {
        "mse": "phrasematch.training.losses.mse",
        "bce": "phrasematch.training.losses.bce",
        "pearson": "phrasematch.training.losses.pearson",
    },
}
SETTINGS = tuple(CHOICES)
OF_MODEL = ("head", "pooling", "template")
"""A saved model needs these. The others only train it."""
TEXT_TEMPLATE = "phrasematch.features.templates.TextTemplate"

# Angle brackets mark what no import can reach, as in Python's own `<lambda>` and `<locals>`.
_NAME = re.compile(r"([\w.<>-]+)(\(.*\))?", re.DOTALL)

_classes: dict[str, type["ModelPart"]] = {}
"""Every subclass of `ModelPart` that has been defined, the latest last."""
_stated: dict[tuple[str, str], Callable[..., Any]] = {}
"""What the user has given in this process, by setting and name."""


class ModelPart:
    """The base of heads, poolings and templates, which are all that a stored model may name."""

    setting: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _remember(cls)


def _remember(part: type[ModelPart]) -> str:
    path = f"{part.__module__}.{part.__qualname__}"
    _classes.pop(path, None)
    _classes[path] = part
    return path


# Names


def checked_name(setting: str, value: object) -> str:
    """The one spelling of a part's name. It raises ValueError, as pydantic expects."""
    if not isinstance(value, str):
        return _adopt_object(setting, value)
    if _is_text(setting, value):
        if "{anchor}" not in value:
            raise ValueError("a template's text needs {anchor} in it")
        return value
    path, arguments = _parsed(value.strip())
    if "." not in path:
        path, choices = path.lower(), CHOICES[setting]
        if path not in choices or (path == AUTO and arguments):
            raise ValueError(f"choose from {', '.join(choices)}, or name your own as module.name")
    return _spelt(path, arguments)


def is_own(name: str) -> bool:
    """Whether it names code that is not built in."""
    match = _NAME.fullmatch(name)
    return match is not None and "." in match[1]


def inheritable(settings: Settings) -> dict[str, Any]:
    """Stored settings without a user's optimizer, schedule or loss, which must be given again."""
    withheld = _own_parts(settings).keys() - set(OF_MODEL)
    return {name: value for name, value in settings.items() if name not in withheld}


def _is_text(setting: str, name: str) -> bool:
    return setting == "template" and not _NAME.fullmatch(name.strip())


def _parsed(name: str) -> tuple[str, dict[str, Any]]:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        match = _NAME.fullmatch(name)
        call = ast.parse(f"part{match[2] or '()'}", mode="eval").body if match else None
        is_plain = isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
        if match and isinstance(call, ast.Call) and is_plain and not call.args:
            arguments = {word.arg or "": ast.literal_eval(word.value) for word in call.keywords}
            if "" not in arguments:
                return match[1], arguments
    raise ValueError("write it as module.name, or with named arguments as module.name(rate=0.1)")


def _spelt(path: str, arguments: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in sorted(arguments.items()))
    return f"{path}({listed})" if listed else path


def _is_literal(value: object) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False


def path_of(code: Any) -> str:
    """The dotted name of a class, a function, or an object's class, as users would write it."""
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__qualname__") else type(code)
    module, name = str(getattr(named, "__module__", None) or "builtins"), named.__qualname__
    packages = module.split(".")
    for count in range(1, len(packages)):  # torch.nn, and not torch.nn.modules.loss
        package = ".".join(packages[:count])
        if getattr(sys.modules.get(package), "__dict__", {}).get(name) is named:
            return f"{package}.{name}"
    return f"{module}.{name}"


# What the user states


def adopted(settings: Settings, folder: Path | None = None) -> dict[str, Any]:
    """The user's settings, with each part imported and named. Never give it stored settings.

    A module may lie in `folder`, which is that of a config file, or in the working folder.
    """
    named = dict(settings)
    for setting in filter(settings.__contains__, SETTINGS):
        with suppress(ValueError):  # the config reports it, together with any other problem
            named[setting] = name = checked_name(setting, settings[setting])
            if isinstance(settings[setting], str) and is_own(name):
                _adopt_name(setting, name, [*filter(None, [folder]), Path.cwd()])
    return named


def import_code(source: str | Path) -> None:
    """Import a file or a module, so that models with its parts can be loaded."""
    file = Path(source).expanduser().resolve()
    if file.suffix != ".py":
        _imported(str(source), [Path.cwd()])
        return
    if not file.is_file():
        raise PhraseMatchError(f"there is no file {source} to import.")
    if not file.stem.isidentifier():
        raise PhraseMatchError(f"{source} cannot be imported.", "Name it as my_parts.py is named.")
    found = _file_of(_imported(file.stem, [file.parent]).__name__)
    if found is None or found.read_bytes() != file.read_bytes():
        raise PhraseMatchError(f"another module is called {file.stem}.", f"Rename {source}.")


def _adopt_name(setting: str, name: str, folders: list[Path]) -> None:
    path = _parsed(name)[0]
    if "<" in path or (setting in OF_MODEL and path.startswith("__main__.")):
        find(setting, name)  # no import can reach it, but this process may know it
        return
    code = _imported(path, folders)
    if problem := _unfit(setting, code):
        raise PhraseMatchError(f"{setting} is {name}, and {problem}.")
    _stated[setting, name] = code


def _adopt_object(setting: str, code: Any) -> str:
    arguments: dict[str, Any] = {}
    if isinstance(code, partial) and not code.args and _is_literal(code.keywords):
        code, arguments = code.func, code.keywords
    elif type(code).__module__.startswith("torch.nn.") and _is_literal(_arguments_of(code)):
        code, arguments = type(code), _arguments_of(code)
    if problem := _unfit(setting, code):
        raise ValueError(problem)
    path = path_of(code)
    if setting in OF_MODEL:
        _remember(code)
    elif not hasattr(code, "__qualname__") or inspect.ismethod(code):
        path += ".<object>"
    short_names = {full: short for short, full in CHOICES[setting].items()}
    name = _spelt(short_names.get(path, path), arguments)
    _stated[setting, name] = code
    return name


def _arguments_of(module: object) -> dict[str, Any]:
    """Those that differ from their defaults. torch's modules keep each under its own name."""
    return {
        name: value
        for name, parameter in inspect.signature(type(module)).parameters.items()
        if (value := getattr(module, name, parameter.default)) is not parameter.default
        and not (_is_literal(value) and value == parameter.default)
    }


def _unfit(setting: str, code: object) -> str | None:
    if setting not in OF_MODEL:
        return None if callable(code) else "it must be a name, a function or a class"
    if isinstance(code, type) and issubclass(code, ModelPart) and code.setting == setting:
        return None
    return (
        f"it must be a subclass of phrasematch.{setting.title()}: the class itself, or a "
        "functools.partial of it with named arguments that are numbers or texts"
    )


def _imported(path: str, folders: list[Path]) -> Any:
    # Last, and only for now, so that none of the user's files takes the place of a library.
    added = [str(folder.absolute()) for folder in folders]
    added = [folder for folder in added if folder not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        remedy = ""
        if isinstance(error, ModuleNotFoundError) and error.name == path.partition(".")[0]:
            remedy = "Put its file in the working folder, or name that file with --import FILE."
        raise PhraseMatchError(f"{path} cannot be imported ({reason(error)}).", remedy) from error
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def reason(error: Exception) -> str:
    """An error in the user's code, with its place, since a command shows no traceback."""
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f", in {Path(frame.filename).name}, line {frame.lineno}"
        for frame in frames
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ]
    return f"{type(error).__name__}: {first_line(error)}{''.join(places[-1:])}"


# Using a part


def find(setting: str, name: str) -> partial[Any]:
    """The class or the function, with its arguments. It imports none of the user's code."""
    if _is_text(setting, name):
        return partial(pkgutil.resolve_name(TEXT_TEMPLATE), name)
    path, arguments = _parsed(name)
    if path in CHOICES[setting]:
        return partial(pkgutil.resolve_name(CHOICES[setting][path]), **arguments)
    if setting in OF_MODEL:
        return partial(_defined_class(setting, path), **arguments)
    if (setting, name) not in _stated:
        raise PhraseMatchError(
            f"these settings have the {setting} {name}, which you have not given.",
            f"Give it as `{setting}`, or give another, such as {next(iter(CHOICES[setting]))}.",
        )
    return partial(_stated[setting, name], **arguments)


def _defined_class(setting: str, path: str) -> type[ModelPart]:
    """A class is still found after it has moved, as from a notebook to a file.

    The model's probe then tells whether it is the same.
    """
    class_name = path.rpartition(".")[2]
    fitting = {known: part for known, part in _classes.items() if part.setting == setting}
    if path in fitting:
        return fitting[path]
    for known, part in reversed(fitting.items()):
        if part.__name__ == class_name and not known.startswith("phrasematch."):
            return part
    raise PhraseMatchError(
        f"this model has its own {setting}, {path}, and a model's folder holds no code.",
        f"Name the file that defines {class_name} with --import FILE, or in Python import it "
        "before you load the model.",
    )


def parameters_of(function: Callable[..., object]) -> list[str]:
    """Their names, but for those that have been given."""
    bound = function.keywords if isinstance(function, partial) else {}
    inner = function.func if isinstance(function, partial) and not function.args else function
    if not isinstance(inner, type):
        inner = getattr(inner, "forward", inner)
    try:
        return [name for name in inspect.signature(inner).parameters if name not in bound]
    except ValueError:  # a built-in
        return []


def asked_for(function: Callable[..., object], **offered: Any) -> dict[str, Any]:
    """A part gets those of the offered arguments that it names."""
    return {name: offered[name] for name in parameters_of(function) if name in offered}


@contextmanager
def blamed(setting: str, name: str) -> Iterator[None]:
    try:
        yield
    except PhraseMatchError:
        raise
    except Exception as error:
        raise PhraseMatchError(f"the {setting} {name} fails ({reason(error)}).") from error


# Other processes and machines


def unshareable(settings: Settings) -> list[str]:
    """The parts that no other process could import, such as a notebook's, each with its setting."""
    return [
        f"{setting} {name}"
        for setting, name in _own_parts(settings).items()
        if _home(name, find(setting, name).func) is None
    ]


def carried(call: Callable[[], Result]) -> Callable[[], Result]:
    """The call for a worker process, which first imports the parts that this one has."""
    homes = [_home(path, part) for path, part in _classes.items()]
    stated = {key: home for key, code in _stated.items() if (home := _home(key[1], code))}
    return partial(_call_with_parts, call, list(filter(None, homes)), stated)


def _call_with_parts(
    call: Callable[[], Result],
    homes: list[tuple[str, Path]],
    stated: Mapping[tuple[str, str], tuple[str, Path]],
) -> Result:
    # The call may need few of them, and `find` reports any that it lacks.
    for module, folder in homes:
        if not module.startswith("phrasematch."):
            with suppress(PhraseMatchError):
                _imported(module, [folder])
    for (setting, name), (_, folder) in stated.items():
        with suppress(PhraseMatchError):
            if is_own(name):
                _adopt_name(setting, name, [folder])
    return call()


def source_files(settings: Settings) -> list[Path]:
    """The user's files that loading a model with these settings needs."""
    files = []
    for setting, name in _own_parts(settings).items():
        bases = find(setting, name).func.__mro__ if setting in OF_MODEL else ()  # type: ignore[attr-defined]
        for part in reversed(bases):  # a base's file first, as the next may import it
            if not issubclass(part, ModelPart) or part.__module__.startswith("phrasematch."):
                continue
            if _home(part.__qualname__, part) is None:
                raise PhraseMatchError(
                    f"the {setting} {name} is defined only in this program.",
                    f"Move {part.__name__} to the top level of a file, and import it from there.",
                )
            files.append(_file_of(part.__module__))
    return list(dict.fromkeys(filter(None, files)))


def _own_parts(settings: Settings) -> dict[str, str]:
    return {setting: settings[setting] for setting in SETTINGS if is_own(settings.get(setting, ""))}


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(file).resolve() if file else None


def _home(name: str, code: object) -> tuple[str, Path] | None:
    """Its module, and the folder from which another process can import that."""
    module = str(getattr(code, "__module__", ""))
    file = _file_of(module)
    if file is None or module == "__main__" or "<" in name.partition("(")[0]:
        return None
    depth = module.count(".") + (file.stem == "__init__")
    return module, file.parents[min(depth, len(file.parents) - 1)]


# Comparing


def differences(old: Settings, old_probes: Probes, new: Settings, new_probes: Probes) -> list[str]:
    """The parts whose code has changed under the same name."""
    return [
        f"{setting}: {name} computes other values than it did"
        for setting, name in _own_parts(new).items()
        if old.get(setting) == name
        and old_probes.get(setting)
        and not _agree(old_probes[setting], new_probes.get(setting, []))
    ]


def renamed(old: Settings, old_probes: Probes, new: Settings, new_probes: Probes) -> dict[str, Any]:
    """The old settings, with the new name of a loss that is the same but for its module.

    Model format 5 recorded no module and no arguments.
    """
    if not (is_own(old.get("loss", "")) and is_own(new.get("loss", ""))):
        return dict(old)
    was, now = old["loss"], new["loss"].partition("(")[0].removesuffix(".<object>")
    has_moved = was.startswith("__main__.") and now.endswith(was.removeprefix("__main__"))
    probe = old_probes.get("loss")
    if has_moved and (not probe or _agree(probe, new_probes.get("loss", []))):
        return {**old, "loss": new["loss"]}
    return dict(old)


def _agree(old: list[float], new: list[float]) -> bool:
    """The last digits differ between machines."""
    return len(old) == len(new) and all(
        math.isclose(was, now, rel_tol=1e-4, abs_tol=1e-5)
        for was, now in zip(old, new, strict=True)
    )
