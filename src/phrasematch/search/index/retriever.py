"""The vectors of an index: those that sentence-transformers gives for a model's folder."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from phrasematch.errors import PhraseMatchError
from phrasematch.model import folders
from phrasematch.model.backbones import load_pretrained, longest_sequence
from phrasematch.model.embedder import Embedder
from phrasematch.model.hub import backbone_folder, pinned_folder
from phrasematch.model.layers import family_of
from phrasematch.model.storage import merge_lora, staged_weights
from phrasematch.runtime.hardware import Hardware
from phrasematch.search.index.files import RETRIEVER_RECORD
from phrasematch.search.index.passages import Recipe, TextEncoder, Vectors
from phrasematch.store.catalogue import PRETRAINED
from phrasematch.store.indexes import INDEX_FORMAT
from phrasematch.store.records import check_files, read_record, typed

STOCK = "sentence-transformers/all-MiniLM-L6-v2"
STOCK_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
TUNED_FACTORS = PRETRAINED.folder / "retriever.safetensors"
DENSE = "dense.safetensors"
# For a model that states no limit.
MOST_TOKENS = 8192


def _weighted_mean(states: Tensor, first: int) -> Tensor:
    weights = torch.arange(states.shape[1], device=states.device) + first + 1
    return (states * weights[:, None]).sum(dim=1) / weights.sum()


# From the states, which begin at the position `first`. The second name is that in older folders.
POOLINGS: dict[str, tuple[str, Callable[[Tensor, int], Tensor]]] = {
    "cls": ("cls_token", lambda states, _: states[:, 0]),
    "max": ("max_tokens", lambda states, _: states.amax(dim=1)),
    "mean": ("mean_tokens", lambda states, _: states.mean(dim=1)),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda states, _: states.sum(dim=1) / states.shape[1] ** 0.5,
    ),
    "weightedmean": ("weightedmean_tokens", _weighted_mean),
    "lasttoken": ("lasttoken", lambda states, _: states[:, -1]),
}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "ReLU": functional.relu,
    "GELU": functional.gelu,
    "Normalize": functional.normalize,
}


class Retriever(TextEncoder):
    def __init__(self, embedder: Embedder, recipe: Recipe, dense: dict[str, Tensor]) -> None:
        limit = longest_sequence(embedder.backbone, recipe.max_seq_length)
        super().__init__(embedder.tokenizer, embedder.specials, recipe, limit)
        self.embedder, self.dense, self.hardware = embedder, dense, Hardware(torch.device("cpu"))

    @classmethod
    def stock(cls) -> "Retriever":
        """Its recipe is stated here, so that a copy of the model in the cache needs no network."""
        embedder = Embedder(*load_pretrained(pinned_folder(STOCK, STOCK_REVISION)))
        return cls(embedder, Recipe(own_template=True, query_prompt="", document_prompt=""), {})

    @classmethod
    def tuned(cls) -> "Retriever":
        """The stock one, after it has learnt what `pretrained-fast` has."""
        retriever = cls.stock()
        merge_lora(retriever.embedder.backbone, load_file(TUNED_FACTORS))
        return retriever

    @classmethod
    def pretrained(cls, name: str) -> "Retriever":
        if (source := backbone_folder(name)).is_file():  # word vectors
            recipe, dense = Recipe(), dict[str, Tensor]()
        else:
            with folders.loading(Path(name), "choose another --retriever"):
                recipe, dense = _read_recipe(name, source)
        return cls(Embedder(*load_pretrained(source)), recipe, dense)

    @classmethod
    def load(cls, folder: Path) -> "Retriever":
        record = read_record(folder / RETRIEVER_RECORD, INDEX_FORMAT)
        with folders.loading(folder, "index again with --overwrite"):
            check_files(folder, record)
            recipe = typed(Recipe, record, folder / RETRIEVER_RECORD)
            stored = load_file(folder / DENSE) if "Linear" in recipe.layers else {}
            return cls(Embedder.load(folder, record["specials"]), recipe, stored)

    def save(self, folder: Path) -> None:
        record = {"specials": self.embedder.specials._asdict(), **vars(self.recipe)}
        with staged_weights(folder, RETRIEVER_RECORD, INDEX_FORMAT, record) as draft:
            self.embedder.save(draft)
            if self.dense:
                save_file(self.dense, draft / DENSE)

    def _vectors(self, ids: list[list[int]], skipped: int) -> Vectors:
        hardware = self.hardware
        dense = {name: weight.to(hardware.device) for name, weight in self.dense.items()}
        with hardware.autocast():
            return self.embedder.vectors(ids, hardware, partial(self._forward, skipped, dense))

    def _forward(self, skipped: int, dense: dict[str, Tensor], tokens: Tensor) -> Tensor:
        backbone: Any = self.embedder.backbone
        if self.recipe.own_template and family_of(backbone).kind == "encoder-decoder":
            states = backbone.encoder(input_ids=tokens)[0].float()
        else:
            states = self.embedder.states(tokens)
        first = min(skipped, tokens.shape[1] - 1)
        pooled = [POOLINGS[name][1](states[:, first:], first) for name in self.recipe.poolings]
        vectors = torch.cat(pooled, dim=1)
        for at, layer in enumerate(self.recipe.layers):
            if layer == "Linear":
                vectors = functional.linear(vectors, dense[f"{at}.weight"], dense.get(f"{at}.bias"))
            else:
                vectors = ACTIVATIONS[layer](vectors)
        return vectors[:, : self.recipe.truncate_dim]


def _read_recipe(name: str, backbone: Path) -> tuple[Recipe, dict[str, Tensor]]:
    """From the files of sentence-transformers, with its defaults for those that are not there."""
    root = backbone.parent if backbone.name == "0_Transformer" else backbone
    if not Path(name).expanduser().exists():
        from huggingface_hub import snapshot_download

        # The hub's cache names a snapshot for its commit.
        patterns = ["modules.json", "*sentence_*.json", "*Pooling*/*.json", "*Dense*/*"]
        snapshot_download(name, revision=root.name, allow_patterns=patterns)

    def read(file: Path) -> Any:
        return json.loads(file.read_bytes()) if file.exists() else {}

    def refusal(what: str) -> PhraseMatchError:
        return PhraseMatchError(
            f"{name} makes its vectors with {what}, which an index cannot repeat. Choose another "
            "--retriever."
        )

    settings = read(root / "config_sentence_transformers.json")
    prompts = settings.get("prompts", {})
    usual = prompts.get(settings.get("default_prompt_name")) or ""
    for_documents = filter(None, map(prompts.get, ["document", "passage", "corpus"]))
    reading = read(backbone / "sentence_bert_config.json")
    stated = read(backbone / "tokenizer_config.json").get("model_max_length") or MOST_TOKENS
    recipe = Recipe(
        own_template=True,
        max_seq_length=int(min(reading.get("max_seq_length") or stated, MOST_TOKENS)),
        query_prompt=prompts.get("query") or usual,
        document_prompt=next(for_documents, usual),
        truncate_dim=settings.get("truncate_dim"),
    )
    if reading.get("do_lower_case"):  # the texts are in lower case already
        recipe.query_prompt = recipe.query_prompt.lower()
        recipe.document_prompt = recipe.document_prompt.lower()
    if "message" in reading.get("modality_config", {}):
        raise refusal("a chat template")
    # A trained fold's modules are only there to stop CrossEncoder.
    modules = [] if settings.get("model_type") == "CrossEncoder" else read(root / "modules.json")
    architectures = read(backbone / "config.json").get("architectures") or [""]
    if not modules and architectures[0].endswith("ForCausalLM"):
        recipe.poolings = ["lasttoken"]

    dense = {}
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], root / module["path"]
        if not module["type"].startswith("sentence_transformers."):
            raise refusal(f"code of its own ({module['type']})")
        if kind == "Pooling":
            config = json.loads((folder / "config.json").read_bytes())
            older = [own for own, (old, _) in POOLINGS.items() if config.get(f"pooling_mode_{old}")]
            modes = config.get("pooling_mode") or older or "mean"
            recipe.poolings = [modes] if isinstance(modes, str) else modes
            recipe.include_prompt = config.get("include_prompt", True)
            if not set(recipe.poolings) <= set(POOLINGS):
                raise refusal(f"the pooling {modes}")
        elif kind == "Dense":
            config = json.loads((folder / "config.json").read_bytes())
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            pooled = config.get("module_input_name", "sentence_embedding") == "sentence_embedding"
            if activation not in ACTIVATIONS or config.get("use_residual") or not pooled:
                raise refusal(f"the dense layer in {folder.name}")
            for key, weight in _read_weights(folder).items():
                dense[key.replace("linear", str(len(recipe.layers)))] = weight.float().clone()
            recipe.layers += ["Linear", activation]
        elif kind == "Normalize":
            recipe.layers.append(kind)
        elif kind not in ("Transformer", "Dropout"):
            raise refusal(f"the module {kind}")
    return recipe, dense


def _read_weights(folder: Path) -> dict[str, Tensor]:
    if (folder / "model.safetensors").exists():
        return load_file(folder / "model.safetensors")
    return dict(torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True))
