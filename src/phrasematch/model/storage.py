"""Saves one fold's model as a folder that is complete in itself, and checks it on loading."""

import json
import shutil
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from phrasematch import __version__, atomic
from phrasematch.errors import first_line
from phrasematch.hardware import Hardware
from phrasematch.model import folders
from phrasematch.model.backbones import load_backbone, quietly
from phrasematch.model.network import Network, Parts
from phrasematch.model.scorer import Scorer
from phrasematch.runs import FOLD_RECORD, MODEL_FORMAT, FoldResult, read_record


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
        **network.parts._asdict(),
        "specials": scorer.tokeniser.specials._asdict(),
        "probe": folders.probe(scorer.tokeniser, _in_float32(scorer, hardware.device)),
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
        (draft / folders.TOKENIZER).write_text(scorer.tokeniser.tokenizer.to_str(), "utf-8")
        (draft / FOLD_RECORD).write_text(json.dumps(record, indent=1), "utf-8")
        # safetensors writes for the owner alone, and a service under another user must read it.
        for weights in draft.glob("*.safetensors"):
            shutil.copymode(draft / FOLD_RECORD, weights)


def load_scorer(folder: Path, device: torch.device, **options: Any) -> Scorer:
    record = read_record(folder / FOLD_RECORD)
    backbone = load_backbone(folder, use_safetensors=True, **options)
    with folders.loading(folder, "retrain the fold"):
        tokeniser, layout = folders.read_text_parts(folder, record)
        parts = Parts(**{name: record[name] for name in Parts._fields if name in record})
        network = Network(backbone, parts)
        stored = load_file(folder / "head.safetensors")
        network.load_state_dict({name: stored[name] for name in _own_weights(network)}, False)
        scorer = Scorer(network.to(device), tokeniser, layout)
        folders.check_probe(folder, record, tokeniser, _in_float32(scorer, device))
    return scorer


def _own_weights(network: Network) -> dict[str, torch.Tensor]:
    weights = network.state_dict().items()
    return {name: value.cpu() for name, value in weights if not name.startswith("backbone.")}


def _in_float32(scorer: Scorer, device: torch.device) -> folders.Score:
    return partial(scorer.score, hardware=Hardware(device), orders=1)
