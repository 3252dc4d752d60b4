"""What a backbone learns from plain text: the task on which its family was pretrained."""

import copy
import logging
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional

from phrasematch.errors import PhraseMatchError
from phrasematch.model import backbones
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.layers import family_of
from phrasematch.pretraining.settings import Pretraining

log = logging.getLogger(__name__)

# BERT's shares of the chosen tokens that become the mask, and a random token. The rest stay.
MASKED, RANDOM = 0.8, 0.1
# ELECTRA's weight of the discriminator's loss, and the width of its generator.
DISCRIMINATOR_WEIGHT, GENERATOR_NARROWER = 50, 4


class Text(NamedTuple):
    ids: torch.Tensor
    mask: torch.Tensor
    chosen: torch.Tensor


class Objective(nn.Module):
    """`forward` gives the loss to train on, and the backbone's own, each as a mean over tokens."""

    name: str
    auto: Any
    unread: tuple[str, ...]
    """The settings that it has no use for."""

    def __init__(self, folder: Path, settings: Pretraining) -> None:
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


class NextToken(Objective):
    name, auto = "next-token prediction", transformers.AutoModelForCausalLM
    unread = ("masking", "mask_share", "generator")

    def forward(self, text: Text) -> tuple[torch.Tensor, torch.Tensor]:
        logits, real = self.model(text.ids, attention_mask=text.mask).logits, text.mask[:, 1:] > 0
        loss = functional.cross_entropy(logits[:, :-1][real].float(), text.ids[:, 1:][real])
        return loss, loss


class MaskedWords(Objective):
    name, auto, unread = "masked words", transformers.AutoModelForMaskedLM, ("generator",)

    def forward(self, text: Text) -> tuple[torch.Tensor, torch.Tensor]:
        draw = torch.rand(text.ids.shape, device=text.ids.device)
        others = torch.randint_like(text.ids, len(self.source))
        spoilt = torch.where(draw < MASKED, self.source.mask_token_id, others)
        shown = torch.where(text.chosen & (draw < MASKED + RANDOM), spoilt, text.ids)
        logits = self.model(shown, attention_mask=text.mask).logits[text.chosen]
        loss = functional.cross_entropy(logits.float(), text.ids[text.chosen])
        return loss, loss


class ReplacedTokens(Objective):
    name, auto, unread = "replaced-token detection", transformers.AutoModelForPreTraining, ()

    def __init__(self, folder: Path, settings: Pretraining) -> None:
        super().__init__(folder, settings)
        if settings.generator:
            place = untrained_backbone(settings.generator)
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
        masked = text.ids.masked_fill(text.chosen, self.source.mask_token_id)
        logits = self.generator(masked, attention_mask=text.mask).logits[text.chosen].float()
        guessing = functional.cross_entropy(logits, text.ids[text.chosen])
        chances = logits[:, : len(self.source)].detach().nan_to_num().softmax(dim=1)
        shown = text.ids.masked_scatter(text.chosen, torch.multinomial(chances, 1))
        verdicts, real = self.model(shown, attention_mask=text.mask).logits.float(), text.mask > 0
        replaced = (shown != text.ids).float()
        detecting = functional.binary_cross_entropy_with_logits(verdicts[real], replaced[real])
        return guessing + DISCRIMINATOR_WEIGHT * detecting, detecting


def objective_for(settings: Pretraining) -> Objective:
    folder = untrained_backbone(settings.backbone)
    backbone = backbones.load_pretrained(folder)[0]
    config, kind = backbone.config, family_of(backbone).kind
    del backbone
    chosen: type[Objective]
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
    return chosen(folder, settings)
