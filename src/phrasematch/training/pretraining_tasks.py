"""What a backbone learns from plain text: the task on which its family was pretrained."""

import copy
import logging
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional

from phrasematch.config import Pretraining
from phrasematch.errors import PhraseMatchError
from phrasematch.model import backbones
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.layers import family_of

log = logging.getLogger(__name__)


# BERT's shares of the chosen tokens that become the mask, and a random token. The rest stay.
MASKED, RANDOM = 0.8, 0.1
# ELECTRA's weight of the discriminator's loss, and the width of its generator.
DISCRIMINATOR_WEIGHT, GENERATOR_NARROWER = 50, 4


class Text(NamedTuple):
    ids: torch.Tensor
    mask: torch.Tensor
    chosen: torch.Tensor
    """The masked places, counted through all rows. A boolean index would wait for the device."""

    def at_chosen(self, values: torch.Tensor) -> torch.Tensor:
        return values.flatten(0, 1)[self.chosen]

    def with_chosen(self, ids: torch.Tensor) -> torch.Tensor:
        return self.ids.flatten().index_copy(0, self.chosen, ids).view_as(self.ids)


class PretrainingTask(nn.Module):
    """`forward` gives the loss to train on, and the backbone's own, each as a mean over tokens."""

    name: str
    auto: Any
    unread: tuple[str, ...]
    """The settings that it has no use for."""

    def __init__(self, folder: Path, settings: Pretraining, revisions: dict[str, str]) -> None:
        super().__init__()
        self.new: set[nn.Parameter] = set()
        self.model = self._load(self.auto, folder)
        self.source = backbones.load_source_tokenizer(folder, self.model)
        if "masking" not in self.unread and self.source.mask_token_id is None:
            raise PhraseMatchError(f"the tokenizer in {folder} has no mask token. Add one.")

    def _load(self, auto: Any, folder: Path) -> Any:
        model, missing = backbones.load_weights(auto, folder, backbones.read_config(folder))
        inner = f"{model.base_model_prefix}."
        backbones.refuse_missing(folder, [name for name in missing if name.startswith(inner)])
        named = model.named_parameters()
        if new := {weight for name, weight in named if name in missing}:
            log.info(
                "%s has no head for this task, so a new one is trained.", model.config.model_type
            )
            self.new |= new
        return model


class NextToken(PretrainingTask):
    name, auto = "next-token prediction", transformers.AutoModelForCausalLM
    unread = ("masking", "mask_share", "generator")

    def forward(self, text: Text) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.model(text.ids, attention_mask=text.mask).logits[:, :-1].flatten(0, 1)
        wanted = text.ids.masked_fill(text.mask == 0, -1)[:, 1:].flatten()
        loss = functional.cross_entropy(logits.float(), wanted, ignore_index=-1)
        return loss, loss


class MaskedWords(PretrainingTask):
    name, auto, unread = "masked words", transformers.AutoModelForMaskedLM, ("generator",)

    def forward(self, text: Text) -> tuple[torch.Tensor, torch.Tensor]:
        words = text.at_chosen(text.ids)
        draw = torch.rand(words.shape, device=words.device)
        others = torch.randint_like(words, len(self.source))
        spoilt = torch.where(draw < MASKED, self.source.mask_token_id, others)
        shown = text.with_chosen(torch.where(draw < MASKED + RANDOM, spoilt, words))
        logits = text.at_chosen(self.model(shown, attention_mask=text.mask).logits)
        loss = functional.cross_entropy(logits.float(), words)
        return loss, loss


class ReplacedTokens(PretrainingTask):
    name, auto, unread = "replaced-token detection", transformers.AutoModelForPreTraining, ()

    def __init__(self, folder: Path, settings: Pretraining, revisions: dict[str, str]) -> None:
        super().__init__(folder, settings, revisions)
        if settings.generator:
            place = untrained_backbone(settings.generator, revisions.get(settings.generator))
            self.generator = self._load(transformers.AutoModelForMaskedLM, place)
            theirs = backbones.load_source_tokenizer(place, self.generator)
            if theirs.get_vocab() != self.source.get_vocab():
                raise PhraseMatchError(
                    f"{settings.generator} has another vocabulary than {settings.backbone}. "
                    "Use the generator that belongs to it, or leave out --generator."
                )
            return
        small = copy.deepcopy(self.model.config)
        small.num_attention_heads = max(small.num_attention_heads // GENERATOR_NARROWER, 1)
        head_width = self.model.config.hidden_size // self.model.config.num_attention_heads
        small.hidden_size = head_width * small.num_attention_heads
        small.intermediate_size = 4 * small.hidden_size
        self.generator = transformers.ElectraForMaskedLM(small)
        table = self.generator.get_input_embeddings().weight
        table.data.copy_(self.model.get_input_embeddings().weight.data)
        self.new |= set(self.generator.parameters())

    def forward(self, text: Text) -> tuple[torch.Tensor, torch.Tensor]:
        masked = text.with_chosen(torch.full_like(text.chosen, self.source.mask_token_id))
        logits = text.at_chosen(self.generator(masked, attention_mask=text.mask).logits).float()
        guessing = functional.cross_entropy(logits, text.at_chosen(text.ids))
        known = logits[:, : len(self.source)].detach()
        shown = text.with_chosen(functional.gumbel_softmax(known).argmax(dim=1))
        verdicts, real = (
            self.model(shown, attention_mask=text.mask).logits.float(),
            text.mask.float(),
        )
        replaced = (shown != text.ids).float()
        detecting = (
            functional.binary_cross_entropy_with_logits(verdicts, replaced, real) / real.mean()
        )
        return guessing + DISCRIMINATOR_WEIGHT * detecting, detecting


def task_for(settings: Pretraining, revisions: dict[str, str]) -> PretrainingTask:
    folder = untrained_backbone(settings.backbone, revisions.get(settings.backbone))
    backbone = backbones.load_pretrained(folder)[0]
    config, kind = backbone.config, family_of(backbone).kind
    del backbone
    chosen: type[PretrainingTask]
    if config.model_type == "electra":
        chosen = ReplacedTokens
    elif kind == "decoder":
        chosen = NextToken
    elif kind == "encoder" and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        chosen = MaskedWords
    else:
        raise PhraseMatchError(
            f"a {config.model_type} model was pretrained on a task that `pretrain` lacks. Choose "
            "an encoder with masked words, ELECTRA or a decoder."
        )
    for name in sorted(settings.model_fields_set.intersection(chosen.unread)):
        raise PhraseMatchError(
            f"{settings.backbone} learns by {chosen.name}. Leave out --{name.replace('_', '-')}."
        )
    return chosen(folder, settings, revisions)
