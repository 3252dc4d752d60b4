"""Saves one fold's model as a folder that is complete in itself, and checks it on loading."""

import json
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from phrasematch import __version__, atomic
from phrasematch.data.groups import Group
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.hardware import Hardware
from phrasematch.model.backbones import load_backbone, quietly
from phrasematch.model.layouts import Layout
from phrasematch.model.network import Network
from phrasematch.model.scorer import Scorer
from phrasematch.model.tokens import Specials, Tokeniser
from phrasematch.runs import FOLD_RECORD, MODEL_FORMAT, FoldResult, read_record

# Short enough for the least `max_length`, so that probing never warns.
PROBE = Group("valve", "", ["tap", "a-2", "café"], 0)
# Devices and library versions differ by far less; a changed tokenizer or weight by far more.
PROBE_TOLERANCE = 2e-3


def save_scorer(
    scorer: Scorer, hardware: Hardware, result: FoldResult, folder: Path, half: bool = False
) -> None:
    """With `half` the backbone is stored as float16. Round it first, so that its probe holds."""
    network = scorer.network
    state = network.backbone.state_dict()
    if half:
        state |= {name: weight.half() for name, weight in network.backbone.named_parameters()}
    record = {
        "format": MODEL_FORMAT,
        "result": asdict(result),
        "layout": asdict(scorer.layout),
        "overlap_marks": network.marks is not None,
        "specials": scorer.tokeniser.specials._asdict(),
        "probe": {"group": asdict(PROBE), **_probe(scorer, PROBE, hardware.device)},
        "versions": {
            "phrasematch": __version__,
            **{name: version(name) for name in ("torch", "transformers", "tokenizers")},
        },
    }
    with atomic.staged(folder) as draft, quietly():
        try:
            # The layout of transformers, which goes on loading it when parameters are renamed.
            network.backbone.save_pretrained(draft, state_dict=state)
            save_file(_own_weights(network), draft / "head.safetensors")
        except SafetensorError as error:
            raise OSError(f"{folder}: {first_line(error)}") from None
        (draft / "tokenizer.json").write_text(scorer.tokeniser.tokenizer.to_str(), "utf-8")
        (draft / FOLD_RECORD).write_text(json.dumps(record, indent=1), "utf-8")
        # safetensors writes for the owner alone, and a service under another user must read it.
        for weights in draft.glob("*.safetensors"):
            shutil.copymode(draft / FOLD_RECORD, weights)


def load_scorer(folder: Path, device: torch.device) -> Scorer:
    record = read_record(folder / FOLD_RECORD)
    backbone = load_backbone(folder, use_safetensors=True)
    try:
        layout = Layout(**record["layout"])
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        tokeniser = Tokeniser(tokenizer, Specials(**record["specials"]), layout.max_length)
        network = Network(backbone, record["overlap_marks"])
        stored = load_file(folder / "head.safetensors")
        network.load_state_dict({name: stored[name] for name in _own_weights(network)}, False)
        scorer = Scorer(network.to(device), tokeniser, layout)
        expected = record["probe"]
        found = _probe(scorer, Group(**expected["group"]), device)
        same = found["ids"] == expected["ids"] and np.allclose(
            found["scores"], expected["scores"], rtol=0, atol=PROBE_TOLERANCE
        )
    except Exception as error:  # tokenizers raises the bare class
        raise PhraseMatchError(
            f"{folder} cannot be loaded ({first_line(error)}). Copy it again, or retrain the fold."
        ) from None
    if not same:
        raise PhraseMatchError(
            f"{folder} no longer gives the tokens and scores that it gave when it was saved. "
            f"Copy it again, or install the versions that saved it: {record.get('versions')}."
        )
    return scorer


def _own_weights(network: Network) -> dict[str, torch.Tensor]:
    weights = network.state_dict().items()
    return {name: value.cpu() for name, value in weights if not name.startswith("backbone.")}


def _probe(scorer: Scorer, group: Group, device: torch.device) -> dict[str, Any]:
    [tokenised] = scorer.tokeniser([group])
    scores = scorer.score([tokenised], Hardware(device), orders=1)
    return {"ids": [tokenised.prefix, *tokenised.targets], "scores": scores.tolist()}
