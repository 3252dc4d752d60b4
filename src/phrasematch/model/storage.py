"""Saves one fold's network or trees as a folder, and checks it on loading."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from phrasematch import __version__
from phrasematch.data.groups import Group, Grouping
from phrasematch.errors import PhraseMatchError, TrainingFailedError
from phrasematch.model import folders
from phrasematch.model.backbones import load_backbone, load_pretrained, quietly
from phrasematch.model.embedder import Embedder
from phrasematch.model.folders import HEAD, LORA
from phrasematch.model.forest import Forest, ForestScorer, PairEvidence
from phrasematch.model.hub import pinned_folder
from phrasematch.model.layers import unusable
from phrasematch.model.network import Network, Parts
from phrasematch.model.scorer import Scorer
from phrasematch.runtime import atomic
from phrasematch.runtime.hardware import Hardware
from phrasematch.store.records import check_files, file_checksums, read_record, typed, write_record
from phrasematch.store.runs import FOLD_RECORD, MODEL_FORMAT, FoldResult, read_fold_record

Check = Callable[[Path], None]
"""It gets a finished draft, and raises to refuse it."""

FOREST = "forest.json"
# Its groups have contexts and targets that share words, and so reach weights that the probe's miss.
_COMPARED = Group("tap", "pipes", ["a tap", "gas tap", "gas"], 0, "F")
# sentence-transformers would put a random head on the backbone. With these it fails, and says why.
_NO_MODULE = "CrossEncoder for this folder's head: use Reranker from phrasematch"
_NOT_FOR_CROSS_ENCODER = {
    "config_sentence_transformers.json": {"model_type": "CrossEncoder"},
    "modules.json": [{"name": "0", "path": "", "type": f"sentence_transformers.{_NO_MODULE}"}],
}


class ChangedModelError(PhraseMatchError):
    """The network is no longer the one that its settings describe."""


def save_scorer(
    scorer: Scorer, result: FoldResult, folder: Path, half: bool = False, verify: bool = False
) -> None:
    """With `half` the backbone is stored as float16. Its probe holds after `round_to_half`.

    With `verify` the folder appears only if it loads as the same model.
    """
    network = scorer.network
    state = network.backbone.state_dict()
    if half:
        # Tied weights must stay one tensor under all their names.
        halves = {id(weight): weight.half() for weight in network.backbone.parameters()}
        named = network.backbone.named_parameters(remove_duplicate=False)
        state |= {name: halves[id(weight)] for name, weight in named}
    check = partial(_check_same, scorer) if verify else None
    with _staged_fold(folder, result, _record(scorer), check) as draft:
        # The layout of transformers, which goes on loading it when parameters are renamed.
        network.backbone.save_pretrained(draft, state_dict=state)
        save_file(_added_weights(network), draft / HEAD)
        folders.write_tokenizer(draft, scorer.tokenizer.backend)
        for name, content in _NOT_FOR_CROSS_ENCODER.items():
            atomic.write_json(draft / name, content)


@torch.no_grad()
def round_to_half(scorer: Scorer) -> None:
    for weight in scorer.network.backbone.parameters():
        weight.copy_(weight.half())


def save_as_lora(
    scorer: Scorer, base: dict[str, str], rank: int, result: FoldResult, folder: Path
) -> None:
    """Stores the backbone as its low-rank difference from `base`, a hub's `name` and `revision`.

    That is exact if LoRA of this rank did the training.
    """
    original = load_pretrained(pinned_folder(**base))[0]
    factors = lora_factors(scorer.network.backbone, original, rank)
    with _staged_fold(folder, result, {**_record(scorer), "base": base}) as draft:
        save_file(factors, draft / LORA)
        save_file(_added_weights(scorer.network), draft / HEAD)


def save_forest(scorer: ForestScorer, result: FoldResult, folder: Path) -> None:
    embedder = scorer.embedder
    record = {
        "member": "frozen" if embedder else "lexical",
        "specials": embedder.specials._asdict() if embedder else None,
        "probe": _forest_probe(scorer, folders.PROBE),
    }
    with _staged_fold(folder, result, record) as draft:
        atomic.write_json(draft / FOREST, {"format": MODEL_FORMAT, **asdict(scorer.forest)})
        if embedder:
            embedder.save(draft)


def _record(scorer: Scorer) -> dict[str, Any]:
    network = scorer.network
    return {
        "layout": asdict(scorer.layout),
        **network.parts._asdict(),
        **network.arrangement._asdict(),
        "ratings": network.rating_names,
        "specials": scorer.tokenizer.specials._asdict(),
        "probe": folders.probe(replace(scorer, precision="fp32")),
    }


@contextmanager
def _staged_fold(
    folder: Path, result: FoldResult, entries: dict[str, Any], check: Check | None = None
) -> Iterator[Path]:
    versions = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    record = {
        "result": asdict(result),
        **entries,
        "versions": {"phrasematch": __version__, **versions},
    }
    with staged_weights(folder, FOLD_RECORD, MODEL_FORMAT, record, check) as draft:
        yield draft


@contextmanager
def staged_weights(
    folder: Path, name: str, form: int, record: dict[str, Any], check: Check | None = None
) -> Iterator[Path]:
    """An empty folder for weights, which gets the record and then takes the place of `folder`."""
    with atomic.staged(folder) as draft, quietly():
        draft.mkdir()
        yield draft
        seal_weights(draft, name, form, record)
        if check:
            check(draft)


def seal_weights(draft: Path, name: str, form: int, record: dict[str, Any]) -> None:
    """Adds the record, with the checksums of the files."""
    write_record(draft / name, form, {**record, "files": file_checksums(draft, name)})
    # safetensors writes for the owner alone, and a service under another user must read it.
    for weights in draft.glob("*.safetensors"):
        shutil.copymode(draft / name, weights)


def load_model(folder: Path, hardware: Hardware) -> Scorer | ForestScorer:
    """A fold of either kind, ready to predict."""
    record = read_fold_record(folder)
    if "member" not in record:
        return replace(load_scorer(folder, hardware.device), precision=hardware.precision)
    with folders.loading(folder, "retrain the fold"):
        check_files(folder, record)
        embedder = None
        if record["member"] == "frozen":
            embedder = Embedder.load(folder, record["specials"])
        forest = typed(Forest, read_record(folder / FOREST, MODEL_FORMAT), folder / FOREST)
        scorer = ForestScorer(forest, embedder, hardware)
        folders.check_probe(folder, record, partial(_forest_probe, scorer))
    return scorer


def load_scorer(folder: Path, device: torch.device, **options: Any) -> Scorer:
    record = read_fold_record(folder)
    if "member" in record:
        raise PhraseMatchError(
            f"{folder} is a {record['member']} member, which has trees in place of a network. "
            "Choose a run with a network."
        )
    with folders.loading(folder, "retrain the fold"):
        check_files(folder, record)
        if "base" in record:
            backbone, backend, _ = load_pretrained(pinned_folder(**record["base"]), **options)
            merge_lora(backbone, load_file(folder / LORA))
        else:
            backbone = load_backbone(folder, stored=True, **options)
            backend = folders.read_tokenizer(folder)
        tokenizer, layout = folders.text_parts(backend, record)
        parts = Parts(**{name: record[name] for name in Parts._fields})
        network = Network(backbone, parts)
        network.set_ratings(record["ratings"])
        stored = load_file(folder / HEAD)
        _check_fit(stored, network, folder, record)
        network.load_state_dict({name: stored[name] for name in _added_weights(network)}, False)
        scorer = Scorer(network.to(device), tokenizer, layout)
        folders.check_probe(folder, record, partial(folders.probe, scorer))
    return scorer


def check_reloads(scorer: Scorer, beside: Path) -> None:
    """Before training: a model of any architecture may lose its config's meaning when saved."""
    cpu, result = torch.device("cpu"), FoldResult(0, None, 0, False, False, 0.0)
    with atomic.scratch(beside) as folder, torch.random.fork_rng(devices=[]):
        save_scorer(scorer, result, folder / "model")
        try:
            load_scorer(folder / "model", cpu)
        except TrainingFailedError:
            raise
        except PhraseMatchError as error:
            if folders.code_remedy(scorer.network.parts._asdict()):
                raise PhraseMatchError(
                    "with your parts, the model would score differently once it is saved.",
                    "Keep what they draw at random in parameters or buffers, and let them draw "
                    "nothing unless `self.training`.",
                ) from error
            config = scorer.network.backbone.config
            reason = "with these settings it would not load again once it is saved"
            raise unusable(config.model_type, config.name_or_path, reason) from None


def _check_fit(
    stored: dict[str, torch.Tensor], network: Network, folder: Path, record: dict[str, Any]
) -> None:
    remedy = folders.code_remedy(record)
    if remedy and _shapes(stored) != _shapes(_added_weights(network)):
        raise PhraseMatchError(f"the weights in {folder} do not fit its parts' code.", remedy)


def _shapes(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}


def _check_same(scorer: Scorer, draft: Path) -> None:
    """A user's code can change a network in ways that its weights and settings do not record."""
    scorer = replace(scorer, precision="fp32")
    problem = None
    try:
        with torch.random.fork_rng(devices=[]):
            loaded = load_scorer(draft, torch.device("cpu"))
    except TrainingFailedError:
        raise
    except PhraseMatchError as error:
        problem = error
    else:
        before, after = (folders.probe(model, _COMPARED)["scores"] for model in (scorer, loaded))
        is_alike = np.allclose(before, after, rtol=0, atol=folders.PROBE_TOLERANCE)
        if is_alike and _shapes(scorer.network.state_dict()) == _shapes(
            loaded.network.state_dict()
        ):
            return
    raise ChangedModelError(
        "your code changed the model so that it would not load again as it is, and the fold is "
        "not saved.",
        "A callback may change the values of weights, and no more. Give another network as "
        "`head` or `pooling`.",
    ) from problem


def _added_weights(network: Network) -> dict[str, torch.Tensor]:
    weights = network.state_dict().items()
    # Copies, since safetensors takes no views, and a user's part may tie two weights.
    return {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in weights
        if not name.startswith("backbone.")
    }


def lora_factors(trained: nn.Module, original: nn.Module, rank: int) -> dict[str, torch.Tensor]:
    before, factors = original.state_dict(), {}
    for name, weight in trained.state_dict().items():
        if not torch.equal(weight, before[name]):
            left, values, right = torch.svd_lowrank(weight - before[name], 2 * rank)
            root = values[:rank].sqrt()  # both factors then lie well within float16
            factors[f"{name}.up"] = (left[:, :rank] * root).half().contiguous()
            factors[f"{name}.down"] = (right[:, :rank] * root).T.half().contiguous()
    return factors


@torch.no_grad()
def merge_lora(backbone: nn.Module, factors: dict[str, torch.Tensor]) -> None:
    for name, weight in backbone.named_parameters():
        if f"{name}.up" in factors:
            weight.addmm_(factors[f"{name}.up"].float(), factors[f"{name}.down"].float())


def _forest_probe(scorer: ForestScorer, group: Group) -> dict[str, Any]:
    """Unclipped, or a change could hide below 0."""
    grouping = Grouping([group], np.arange(len(group.targets)))
    evidence = PairEvidence(grouping, scorer.embedder, scorer.hardware)
    scores = scorer.forest.scores(evidence, independent=False)
    return {"group": asdict(group), "scores": scores.tolist()}
