"""`pretrain`: from the user's text to passages, masks and a folder that `--backbone` takes."""

import logging
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from tokenizers import Tokenizer

from phrasematch.config import Config, Pretraining, validated
from phrasematch.data.contexts import read_titles
from phrasematch.data.formats import read_lines
from phrasematch.data.groups import group_pairs
from phrasematch.data.pairs import pairs_of
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike, read_table
from phrasematch.data.text import canonical, digest
from phrasematch.errors import MissingColumnError, PhraseMatchError, taken_from, validated_as
from phrasematch.features.batches import by_token_budget
from phrasematch.features.tokens import Specials
from phrasematch.features.wording import SMALL_WORDS
from phrasematch.model.backbones import longest_sequence, own_tokenizer, quietly
from phrasematch.model.hub import newest_revisions
from phrasematch.model.network import to_device
from phrasematch.model.storage import seal_weights
from phrasematch.runtime import atomic, distributed, hardware
from phrasematch.runtime.console import console
from phrasematch.runtime.faults import memory_advice
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.kinds import PRETRAINING
from phrasematch.store.places import Place
from phrasematch.store.records import read_record, write_record
from phrasematch.training.pretraining_tasks import PretrainingTask, Text, task_for
from phrasematch.training.trainer import Files, Objective, Trainer

log = logging.getLogger(__name__)


RECORD, PRETRAINING_FORMAT = "pretraining.json", 1
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 500
LONGEST_PHRASE = 4
# With these, what is left between breaks in a patent is mostly a noun phrase.
BREAKS = SMALL_WORDS | {"is", "are", "be", "that", "which", "said", "wherein", "comprising"}
NO_UNIT = -1
_PIECE = re.compile(r"\w+(?:-\w+)*|\S")


class TextPiece(NamedTuple):
    ids: NDArray[np.int32]
    units: NDArray[np.int32]
    """Tokens with the same number are masked together. Special tokens have NO_UNIT."""

    @property
    def length(self) -> int:
        return len(self.ids)


@console()
def pretrain(
    input: TableLike, output: str | Path, *, overwrite: bool = False, **settings: Any
) -> Path:
    """Go on pretraining a backbone, as `phrasematch pretrain` does. Returns the new folder."""
    if distributed.launched():
        raise PhraseMatchError("pretrain trains in one process. Start it without a launcher.")
    source = Source.of(input, taken_from(Reading, settings))
    machine = {name: settings.pop(name) for name in Pretraining.OF_MACHINE if name in settings}
    asked = validated_as(Pretraining, settings, "settings")
    config = validated({**asked.model_dump(include=set(Config.model_fields)), **machine})
    texts, folder = read_texts(source), Path(output).expanduser().resolve()
    if len(texts) < 2:
        raise PhraseMatchError(f"{source} has {len(texts)} passage(s). Write one on each line.")
    if folder == Path(asked.backbone).expanduser().resolve():
        raise PhraseMatchError(f"{output} is the backbone itself. Choose another --output.")
    request = {"settings": asked.model_dump(), "text": digest(*texts)}

    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder.with_name(f".{folder.name}.lock"), timeout=0):
            if _is_finished(folder, request, overwrite):
                log.info("%s is finished, and is kept. --overwrite trains it again.", output)
            else:
                _train(texts, asked, config, folder, request)
    except Timeout:
        raise PhraseMatchError(f"another process is writing {output}. Wait for it.") from None
    log.info("To fine-tune it: phrasematch train --fold 0 --backbone %s", output)
    return folder


def _is_finished(folder: Path, request: dict[str, Any], overwrite: bool) -> bool:
    def same() -> bool:
        record = read_record(folder / RECORD, PRETRAINING_FORMAT)
        return all(record.get(name) == value for name, value in request.items())

    return Place(folder, PRETRAINING).is_kept(same, overwrite, "--output")


def _train(
    texts: list[str], asked: Pretraining, config: Config, folder: Path, request: dict[str, Any]
) -> None:
    machine = hardware.set_up(config.device, config.precision, config.threads)
    # Named by the request, so that no other request resumes it.
    checkpoint = folder.with_name(f".{folder.name}.{digest(request)}.checkpoint")
    begun = checkpoint.with_suffix(".json")
    for path in (checkpoint, begun):
        atomic.sweep(path)
    if checkpoint.exists() and begun.exists():
        revisions = read_record(begun, PRETRAINING_FORMAT)["revisions"]
    else:
        revisions = newest_revisions(*filter(None, [asked.backbone, asked.generator]))
    torch.manual_seed(config.seed)
    task = task_for(asked, revisions)
    tokenizer, specials = own_tokenizer(task.source, task.model)
    length = longest_sequence(task.model, config.max_length)
    texts = sorted(texts, key=digest)
    apart = min(max(round(HELD_OUT_SHARE * len(texts)), 1), MOST_HELD_OUT)
    held_out, training = (
        list(passages(part, tokenizer, specials, length, asked.masking))
        for part in (texts[:apart], texts[apart:])
    )
    if not (held_out and training):
        raise PhraseMatchError(f"{asked.backbone} finds no words in this text. Give it more.")
    tokens = f"{sum(passage.length for passage in training):,}"
    log.info("%s: %s, on %s tokens, on %s.", asked.backbone, task.name, tokens, machine)

    write_record(begun, PRETRAINING_FORMAT, {"revisions": revisions})
    with memory_advice("Lower --batch-tokens."):
        share = asked.mask_share
        objective = SelfSupervision(task, training, config, machine, specials.padding, share)
        before = objective.held_out_loss(held_out)
        Trainer(objective, config, machine).fit("pretraining", Files(checkpoint))
        after = objective.held_out_loss(held_out)
    record = {
        **request,
        "revisions": revisions,
        "task": task.name,
        "held_out_loss": [before, after],
    }
    with Place(folder, PRETRAINING).staged() as draft, quietly():
        draft.mkdir()
        task.model.save_pretrained(draft)
        task.source.save_pretrained(draft)
        seal_weights(draft, RECORD, PRETRAINING_FORMAT, record)
    atomic.discard(checkpoint)
    atomic.discard(begun)
    log.info("Loss on %d held-out passage(s): %.3f before, %.3f after.", apart, before, after)


def read_texts(source: Source) -> list[str]:
    """Of pairs, each group is one passage. Their scores are not read."""
    path = source.path
    if path and not source.reading.names and path.is_file() and path.suffix.lower() in (".txt", ""):
        texts = read_lines(path, source.reading)
    else:
        try:
            texts = read_table(source, ("text",), ("id",)).columns["text"]
        except MissingColumnError as error:
            with suppress(MissingColumnError):
                groups = group_pairs(pairs_of(source), read_titles()).groups
                phrases = ([group.anchor, group.context, *group.targets] for group in groups)
                return ["; ".join(filter(None, of_group)) for of_group in phrases]
            remedy = f"{error.remedy} Or give pairs, or a .txt file."
            raise error.with_remedy(remedy.strip()) from None
    return sorted(set(map(canonical, texts)) - {""})


def passages(
    texts: list[str], tokenizer: Tokenizer, specials: Specials, length: int, masking: str
) -> Iterator[TextPiece]:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    for text in (f" {text}" for text in texts):
        encoding = tokenizer.encode(text, add_special_tokens=False)
        ids, units = encoding.ids, np.arange(len(encoding.ids))
        if masking != "token":
            starts = list(_unit_starts(text, LONGEST_PHRASE if masking == "phrase" else 1))
            # A lone space, as some vocabularies have it, belongs to the word after it.
            ends = [end + (text[end - 1] == " ") for _, end in encoding.offsets]
            units = np.searchsorted(starts, ends)
        for start in range(0, len(ids), length - 2):
            part = slice(start, start + length - 2)
            yield TextPiece(
                np.array([specials.start, *ids[part], specials.separator], np.int32),
                np.array([NO_UNIT, *units[part], NO_UNIT], np.int32),
            )


def drawn_mask(passage: TextPiece, share: float, rng: random.Random) -> NDArray[np.bool_]:
    """Whole units, at least one, until about that share of the tokens is reached."""
    units, sizes = np.unique(passage.units[passage.units != NO_UNIT], return_counts=True)
    order = rng.sample(range(len(units)), len(units))
    middles = sizes[order].cumsum() - sizes[order] / 2
    count = max(int((middles <= share * sizes.sum()).sum()), 1)
    return np.isin(passage.units, units[order[:count]])


def _unit_starts(text: str, most_words: int) -> Iterator[int]:
    words = 0
    for piece in _PIECE.finditer(text):
        breaks = piece[0] in BREAKS or not piece[0][0].isalnum()
        if breaks or words % most_words == 0:
            yield piece.start()
        words = 0 if breaks else words + 1


class SelfSupervision(Objective[TextPiece, Text]):
    def __init__(
        self,
        task: PretrainingTask,
        passages: list[TextPiece],
        config: Config,
        hardware: Hardware,
        padding: int,
        mask_share: float,
    ) -> None:
        self.task, self.config, self.hardware = task.to(hardware.device), config, hardware
        self.padding, self.mask_share = padding, mask_share
        self.weights = dict(task.named_parameters())
        self.epochs = [self._batches(passages, epoch) for epoch in range(config.epochs)]

    def seed(self, *purpose: object) -> int:
        return int(digest(self.config.seed, *purpose), 16)

    def peak_rate(self, name: str) -> float:
        is_new = self.weights[name] in self.task.new
        return self.config.head_learning_rate if is_new else self.config.learning_rate

    def begin_step(self, progress: float) -> None:
        self.task.train()

    def collate(self, batch: list[TextPiece]) -> Text:
        rng = random.Random(torch.initial_seed())
        ids, mask, chosen = np.zeros((3, len(batch), batch[0].length), dtype=np.int64)
        ids[:] = self.padding
        for row, passage in enumerate(batch):
            ids[row, : passage.length], mask[row, : passage.length] = passage.ids, 1
            chosen[row, : passage.length] = drawn_mask(passage, self.mask_share, rng)
        parts = ids, mask, np.flatnonzero(chosen)
        return Text(*(to_device(part, self.hardware.device) for part in parts))

    def loss(self, batch: Text) -> torch.Tensor:
        loss: torch.Tensor = self.task(batch)[0]
        return loss

    def held_out_loss(self, passages: list[TextPiece]) -> float:
        """The backbone's own, under the same masks each time."""
        self.task.eval()
        batches, losses = self._batches(passages, "held out"), []
        with torch.no_grad(), self.hardware.autocast():
            for number, batch in enumerate(batches):
                torch.manual_seed(self.seed("held out", number))
                losses.append(float(self.task(self.collate(batch))[1]))
        return fmean(losses, [sum(passage.length for passage in batch) for batch in batches])

    def _batches(self, passages: list[TextPiece], purpose: object) -> list[list[TextPiece]]:
        rng = random.Random(digest(self.config.seed, purpose))
        shuffled = rng.sample(passages, len(passages))
        batches = by_token_budget(shuffled, self.config.batch_tokens)
        return rng.sample(batches, len(batches))
