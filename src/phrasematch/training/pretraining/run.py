"""From a user's request to a folder that `--backbone` takes."""

import logging
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from phrasematch.config import Config, validated
from phrasematch.data.reading import Reading
from phrasematch.data.tables import Source, TableLike
from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, taken_from, validated_as
from phrasematch.model.backbones import longest_sequence, own_tokenizer
from phrasematch.model.hub import newest_revisions
from phrasematch.model.storage import staged_weights
from phrasematch.runtime import atomic, distributed, hardware
from phrasematch.runtime.console import console
from phrasematch.runtime.faults import memory_advice
from phrasematch.store.guard import is_kept
from phrasematch.store.records import read_record, write_record
from phrasematch.training.pretraining.objective import SelfSupervision
from phrasematch.training.pretraining.passages import passages, read_texts
from phrasematch.training.pretraining.settings import Pretraining
from phrasematch.training.pretraining.tasks import task_for
from phrasematch.training.trainer import Files, Trainer

log = logging.getLogger(__name__)

RECORD, PRETRAINING_FORMAT = "pretraining.json", 1
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 500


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
            atomic.sweep(folder)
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

    return is_kept(folder / RECORD, "a result of `pretrain`", same, overwrite, "--output")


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
    with staged_weights(folder, RECORD, PRETRAINING_FORMAT, record) as draft:
        task.model.save_pretrained(draft)
        task.source.save_pretrained(draft)
    atomic.discard(checkpoint)
    atomic.discard(begun)
    log.info("Loss on %d held-out passage(s): %.3f before, %.3f after.", apart, before, after)
