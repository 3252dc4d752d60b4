"""Every training setting, with its default and its help. Flags and files derive from it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from phrasematch import parts
from phrasematch.data.limits import CONFIG_BYTES, read_file
from phrasematch.data.text import decode
from phrasematch.errors import PhraseMatchError, TrainingFailedError, suggestion, validated_as
from phrasematch.runtime.cores import Device, Precision

CONFIG_FORMAT = 5
PRESET_FOLDER = Path(__file__).parent / "presets"

ConfigSource = str | Path | Mapping[str, Any]
_STRICT = ConfigDict(
    extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
)


class Config(BaseModel):
    """Stored runs lack a new setting: turn it off by default, or list it in the migrations."""

    model_config = _STRICT

    member: Literal["network", "lexical", "frozen"] = "network"
    """A trained network, trees on wording alone, or trees on a frozen backbone's embeddings too."""
    backbone: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """Hub name or folder of the pretrained model, or a file of word vectors."""
    start_from: str = ""
    """A run whose trained weights take the place of the backbone's."""
    layout: Literal["packed", "pair", "neighbours"] = "packed"
    """Score a whole group in one sequence, each pair alone, or each pair followed by its group."""
    max_length: int = Field(default=512, ge=16)
    """Most tokens in a sequence. The backbone's own limit applies too."""
    max_targets: int = Field(default=48, ge=1)
    """Most targets in a sequence. A larger group is split evenly."""
    row_length: int = Field(default=128, ge=0)
    """Tokens in a row, which groups share. A longer group is split. 0: each has its own row."""
    overlap_marks: bool = True
    """Tell the model which words of a target are also in the anchor."""
    wording_clues: bool = True
    """Also tell it how the wording of each target compares with the anchor's and the others'."""
    attention_links: bool = True
    """Let attention favour a token's own phrase, the anchor, and the same word elsewhere."""
    separators: bool = False
    """Close each target with a token. Off: leave that to the links, where the model allows."""
    order_free: bool = False
    """Where the model allows, give all targets the same positions, so that one order is enough."""
    isolated: float = Field(default=0.0, ge=0, le=1)
    """Share of groups trained with each target hidden from the rest. 1: a pair has one score."""
    section_tokens: bool = False
    """Begin the context with a learned token for its CPC section."""
    prefix_mask: bool = False
    """Let a decoder read the whole group in both directions."""
    encoder_only: bool = False
    """Drop the decoder of an encoder-decoder."""
    head_layer: int = Field(default=0, ge=0)
    """The layer that feeds the head, counted from 1. Those above it are dropped. 0: the last."""
    layer_mix: bool = False
    """Feed the head a learned mix of all layers."""
    bilstm: bool = False
    """Put a bidirectional LSTM between the backbone and the head."""
    template: str = "plain"
    """What the model reads: plain, a text with {anchor}, {context} and {target}, or your own."""
    pooling: str = "auto"
    """From a phrase's tokens to one state: auto, mean, first, last, attention, joined, your own."""
    head: str = "auto"
    """From the states of a pair to its score: auto, linear, two-pass, or your own."""
    small_groups: float = Field(default=0.1, ge=0, le=1)
    """Share of the targets shown alone or in small groups each epoch, so lone pairs score well."""
    orders: int = Field(default=1, ge=1)
    """Target orders averaged in a prediction, unless the model is order-free."""

    epochs: int = Field(default=6, ge=1)
    """Passes over the training rows."""
    batch_tokens: int = Field(default=512, ge=1)
    """Tokens in a batch, padding included. A longer sequence is a batch of its own."""
    accumulation: int = Field(default=1, ge=1)
    """Batches in an optimizer step."""
    learning_rate: float = Field(default=4e-4, gt=0)
    """Peak rate of the backbone's top layer."""
    head_learning_rate: float = Field(default=1e-3, gt=0)
    """Peak rate of all that is not pretrained: the head, marks, clues, links and adapters."""
    layer_decay: float = Field(default=0.85, gt=0, le=1)
    """Each layer's rate as a share of the rate of the layer above."""
    weight_decay: float = Field(default=0.01, ge=0)
    """The optimizer's decay, on matrices only."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """Share of the steps over which the rate rises."""
    optimizer: str = "adamw"
    """adamw, or your own, such as `torch.optim.SGD(momentum=0.9)`."""
    schedule: str = "linear"
    """How the rate falls: linear, cosine, constant, slanted-triangular, or your own."""
    loss: str = "mse"
    """The training loss: mse, bce, pearson, or your own, such as `torch.nn.SmoothL1Loss`."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """Share of the way that each label is moved towards 0.5."""
    token_weight: float = Field(default=0.0, ge=0)
    """Weight of a loss that asks each token of a target for its score, such as 1. 0: off."""
    rating_weight: float = Field(default=0.0, ge=0)
    """Weight of a second head that learns the column `rating`, such as 0.02. 0: off."""
    mlm_weight: float = Field(default=0.0, ge=0)
    """Weight of a loss on masked words, such as 0.002. 0: off."""
    clip: float = Field(default=1.0, ge=0)
    """Largest gradient norm. 0 turns clipping off."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Dropout on the backbone's hidden states."""
    attention_dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on attention weights. Above 0, a CPU cannot use its fused attention."""
    freeze_embeddings: bool = True
    """Leave the word embeddings as they were pretrained."""
    freeze_layers: int = Field(default=0, ge=0)
    """Lower layers that stay as they were pretrained, with all that lies below them."""
    unfreeze: float = Field(default=0.0, ge=0, lt=1)
    """Share of the steps over which the layers join the training, the top one first. 0: off."""
    reinit_layers: int = Field(default=0, ge=0)
    """Top layers that start from random weights."""
    layer_drop: float = Field(default=0.0, ge=0, lt=1)
    """Probability that a layer is skipped in a training pass."""
    lora_rank: int = Field(default=0, ge=0)
    """Train LoRA adapters of this rank in place of the backbone's layers. 0: off."""
    awp: float = Field(default=0.0, ge=0)
    """Adversarial weight perturbation, as a share of each matrix's norm. MiniLM: 0.002. 0: off."""
    awp_start: float = Field(default=0.25, ge=0, lt=1)
    """Share of the steps that pass before AWP begins."""
    awp_every: int = Field(default=1, ge=1)
    """AWP acts in one of this many steps, and that much more strongly. 4 keeps most of its gain."""
    fgm: float = Field(default=0.0, ge=0)
    """Norm of the adversarial change to each sequence's embeddings, such as 0.2. 0: off."""
    ema: float = Field(default=0.0, ge=0, lt=1)
    """Decay of a moving average of the weights that becomes the model, such as 0.995. 0: off."""
    average_epochs: int = Field(default=1, ge=1)
    """The model is the mean of the weights after this many last epochs."""
    keep: Literal["last", "best"] = "last"
    """Which epoch to keep. `best` is picked on the held-out fold, so its score is optimistic."""
    seed: int = Field(default=0, ge=0)
    """Seed of the head, the shuffling and the dropout. The folds do not depend on it."""
    folds: int = Field(default=5, ge=2)
    """Number of folds, when there is no folds file."""

    device: Device = "auto"
    """Where to compute. `auto` takes CUDA, then MPS, then the CPU."""
    precision: Precision = "auto"
    """Arithmetic of the backbone. `auto` takes the fastest that the hardware has natively."""
    threads: int = Field(default=0, ge=0)
    """CPU threads. 0 takes the cores that are really available."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass: less memory, more time."""
    compile: bool = False
    """Compile the layer: faster steps after a slow start."""
    save_half: bool = False
    """Round the trained backbone to float16, and store it in half the space."""
    checkpoints: bool = True
    """Save the training state, so that a stopped fold resumes. Off: it needs no disk for that."""
    checkpoint_seconds: float = Field(default=300, ge=0)
    """Time between saves of the training state. It is also saved after most epochs."""
    report_to: Literal["none", "tensorboard", "mlflow", "wandb"] = "none"
    """Also send each fold's metrics there. TensorBoard's go to logs/."""

    @field_validator("*", mode="before")
    @classmethod
    def _any_case(cls, value: object, about: ValidationInfo) -> object:
        """A choice may be spelt in a file as its flag allows."""
        is_choice = get_args(cls.model_fields[str(about.field_name)].annotation)
        return value.lower() if is_choice and isinstance(value, str) else value

    @field_validator(*parts.SETTINGS, mode="before")
    @classmethod
    def _part_name(cls, value: object, about: ValidationInfo) -> str:
        return parts.checked_name(str(about.field_name), value)

    def outline(self) -> tuple[str, str]:
        """The backbone and the layout, as far as they apply."""
        backbone = "no backbone" if self.member == "lexical" else self.backbone
        return backbone, self.layout if self.member == "network" else "trees"

    def recipe(self) -> dict[str, Any]:
        """The settings that all folds of a run must share."""
        return self.model_dump(include=TREE_SETTINGS.get(self.member), exclude=MACHINE_SETTINGS)

    def check(self) -> None:
        """Refuse settings that contradict each other, or of which one would do nothing."""
        if problem := _conflict(self):
            raise TrainingFailedError("settings that conflict", problem)


class Teaching(BaseModel):
    """The settings that `distill` has beyond those of `train`."""

    model_config = _STRICT

    student: Literal["backbone", "pruned", "theseus"] = "backbone"
    """A pretrained backbone, some of the teacher's layers, or those as they take over from it."""
    layers: int = Field(default=0, ge=0)
    """Layers that the student keeps. 0: all of a backbone's, or half of the teacher's."""
    teacher_weight: float = Field(default=0.5, ge=0, le=1)
    """The teacher's share in the label of a labelled row."""
    made_pairs: float = Field(default=2.0, ge=0)
    """Unlabelled pairs to make for each training row, by turning targets into anchors."""
    hidden_weight: float = Field(default=0.0, ge=0)
    """Weight of a loss on the teacher's hidden states, such as 0.1. 0: off."""


class Pretraining(BaseModel):
    """The settings of `pretrain`."""

    model_config = _STRICT
    OF_MACHINE: ClassVar = ("device", "precision", "threads", "checkpoint_seconds")

    backbone: str = Field(default=Config().backbone, min_length=1)
    """Hub name or folder of the model to go on with."""
    masking: Literal["token", "word", "phrase"] = "word"
    """What is masked as a whole. The masks are drawn anew in every epoch."""
    mask_share: float = Field(default=0.15, gt=0, lt=1)
    """Share of the tokens that are masked."""
    generator: str = ""
    """For ELECTRA, the model that proposes replacements, in place of a small new one."""
    epochs: int = Field(default=3, ge=1)
    """Passes over the text."""
    max_length: int = Field(default=128, ge=16)
    """Most tokens in a sequence. A longer passage is split."""
    batch_tokens: int = Field(default=2048, ge=1)
    """Tokens in a step, padding included."""
    learning_rate: float = Field(default=5e-5, gt=0)
    """Peak rate of what is pretrained."""
    head_learning_rate: float = Field(default=1e-3, gt=0)
    """Peak rate of a head that the backbone lacks, and of a new generator."""
    seed: int = Field(default=0, ge=0)
    """Seed of the masks, the shuffling and the dropout."""


# These suit a run to a machine, so they may change between folds and on resuming.
MACHINE_SETTINGS = {
    "device",
    "precision",
    "threads",
    "gradient_checkpointing",
    "compile",
    "save_half",
    "checkpoints",
    "checkpoint_seconds",
    "report_to",
}
TREE_SETTINGS = {
    "lexical": {"member", "small_groups", "seed", "folds"},
    "frozen": {"member", "small_groups", "seed", "folds", "backbone"},
}


def _conflict(config: Config) -> str | None:
    if config.member != "network":
        used = TREE_SETTINGS[config.member] | MACHINE_SETTINGS - {"report_to"}
        if idle := config.model_dump(exclude=used, exclude_defaults=True):
            return (
                f"a {config.member} member trains no network, and so has no use for "
                f"{', '.join(idle)}. Use --config {config.member}, without these."
            )
    if config.isolated == 1 and config.layout != "packed":
        return f"--isolated is a way of packing. Leave out --layout {config.layout}."
    if config.average_epochs > config.epochs:
        return f"there are only {config.epochs} epochs. Lower --average-epochs."
    if config.average_epochs > 1 and config.ema:
        return "--ema and --average-epochs each make the final weights. Choose one."
    if config.lora_rank and config.reinit_layers:
        return "adapters cannot retrain a random layer. Choose --lora-rank or --reinit-layers."
    if config.freeze_layers and not config.freeze_embeddings:
        return "--freeze-layers freezes the embeddings too. Leave out --no-freeze-embeddings."
    return None


def validated(settings: Mapping[str, Any], origin: str = "settings") -> Config:
    return validated_as(Config, settings, origin)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_FOLDER.glob("*.toml"))


def read_settings(source: ConfigSource) -> dict[str, Any]:
    """The settings that a preset, a TOML file or a dict states, and no others."""
    if isinstance(source, Mapping):
        return validated(parts.adopted(source), "config").model_dump(exclude_unset=True)
    if not isinstance(source, str | Path):
        kind = type(source).__name__
        raise PhraseMatchError(
            f"expected a preset, a file or a dict as the config, and got {kind}."
        )
    path = PRESET_FOLDER / f"{source}.toml" if source in preset_names() else Path(source)
    if not path.is_file():
        raise PhraseMatchError(
            f"{source} is neither a file nor a preset.{suggestion(str(source), preset_names())} "
            f"The presets: {', '.join(preset_names())}."
        )
    settings = parts.adopted(read_toml(path, 'epochs = 4, loss = "bce"'), path.parent)
    return validated(settings, str(path)).model_dump(exclude_unset=True)


def format_of(path: Path) -> int:
    """A file that names none is taken to be of the present one."""
    return int(_entries(path, f"format = {CONFIG_FORMAT}").get("format", CONFIG_FORMAT))


def read_toml(path: Path, example: str) -> dict[str, Any]:
    """A file with an entry for each of some settings, whose names may be spelt as flags are."""
    return {name: value for name, value in _entries(path, example).items() if name != "format"}


def _entries(path: Path, example: str) -> dict[str, Any]:
    text = decode(read_file(path, CONFIG_BYTES, "Check that it is the file you meant."), str(path))
    lines = ["" if line.startswith("```") else line for line in text.splitlines()]  # as pasted
    try:
        content = tomllib.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise PhraseMatchError(
            f"{path}: {error}. Write TOML, one setting to a line: {example}."
        ) from None
    entries = {key.lower().replace("-", "_"): value for key, value in content.items()}
    if len(entries) < len(content):
        raise PhraseMatchError(f"{path} gives one setting in two spellings. Remove one.")
    if (version := entries.get("format", 1)) not in range(1, CONFIG_FORMAT + 1):
        raise PhraseMatchError(
            f"{path} has format {version!r}, and this version reads up to format {CONFIG_FORMAT}. "
            "Upgrade phrasematch."
        )
    return entries
