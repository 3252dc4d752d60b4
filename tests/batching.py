"""Batches and trainers for tests that look inside a step."""

import pandas as pd
import tiny
import torch

from phrasematch.features.batches import NO_PAIR, pack
from phrasematch.features.layouts import Sequence
from phrasematch.model.network import collate
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.fold import FineTuning, Split
from phrasematch.training.trainer import Trainer

CPU = Hardware(torch.device("cpu"))
PACKED = {"wording_clues": True, "attention_links": True, "row_length": 64}
PACKED |= {"separators": False, "order_free": True}


def sequence_of(model, group, targets):
    [group] = model.tokenizer([group])
    length = len(group.prefix) + sum(len(group.targets[target]) for target in targets)
    return Sequence(group, targets, len(targets), length)


def batch_of(model, sequences, row_length=0, shape=None):
    padding = model.tokenizer.specials.padding
    return collate(pack(sequences, row_length), padding, CPU.device, shape)


def logits_of(model, sequences, **options):
    """For each of the head's passes, in the order of the rows and their slots."""
    batch = batch_of(model, sequences, **options)
    return model.network.eval()(batch).logits[:, batch.pairs != NO_PAIR]


def trainer_of(model, config, hardware=CPU, anchors=5, **options):
    pairs = tiny.pairs(anchors).assign(fold=0, rating=lambda rows: pd.Series(rows.score, dtype=str))
    split = Split.of(pairs, {}, "full", model.tokenizer)
    model.network.word_embeddings.requires_grad_(not config.freeze_embeddings)
    return Trainer(FineTuning(model, split, config, hardware, **options), config, hardware)


def gradients_of(trainer, batches, step=0, steps=10):
    """As the optimizer gets them in one step."""
    found, trainer.state.step = {}, step

    def note(*_):
        found.update({n: w.grad.clone() for n, w in trainer.weights.items() if w.grad is not None})

    with trainer.state.optimizer.register_step_pre_hook(note):
        trainer.step(batches, steps)
    return found
