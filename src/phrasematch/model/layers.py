"""Finds a backbone's layers, tells how deep each parameter lies, and drops layers."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.model.families import FAMILIES, UNKNOWN, Family


def unusable(model_type: object, origin: object, reason: str) -> PhraseMatchError:
    return PhraseMatchError(
        f"{origin} is a {model_type!r} model, and {reason}. These families are known to work: "
        f"{', '.join(FAMILIES)}."
    )


def family_of(backbone: Any) -> Family:
    """Its entry, or for an unknown family what can be found out about it."""
    config = backbone.config
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    kind, origin = config.model_type, backbone.name_or_path
    lists = [
        path
        for path, module in backbone.named_modules()
        if isinstance(module, nn.ModuleList)
        and len(module) == getattr(config, "num_hidden_layers", None)
        and not any(part.isdigit() for part in path.split("."))
    ]
    if len(lists) != 1 or config.is_encoder_decoder:
        raise unusable(kind, origin, "its layers cannot be found")
    try:
        # Two rows that differ only in their last token: seen, then hidden as padding.
        seen, hidden = _states(backbone, [1] * 8), _states(backbone, [1] * 7 + [0])
    except Exception as error:  # any architecture, so any error
        raise unusable(kind, origin, f"it cannot read plain tokens ({first_line(error)})") from None
    return replace(
        UNKNOWN,
        layers=(lists[0],),
        kind="encoder" if _differ(*seen[:, 0]) else "decoder",
        leaks_padding=_differ(*hidden[:, :-1]),
    )


@torch.no_grad()
def _states(backbone: Any, mask: list[int]) -> Any:
    ids = torch.tensor([[*range(5, 12), last] for last in (12, 13)], device=backbone.device)
    embedded = backbone.get_input_embeddings()(ids)
    return backbone(inputs_embeds=embedded, attention_mask=embedded.new_tensor([mask] * 2))[0]


def _differ(states: torch.Tensor, other: torch.Tensor) -> bool:
    return not torch.allclose(states, other, rtol=0, atol=1e-6 * float(states.abs().max()))


def lists_of(backbone: nn.Module, family: Family) -> list[list[nn.Module]]:
    return [list(backbone.get_submodule(path).children()) for path in family.layers]


def layers_of(backbone: nn.Module, family: Family) -> list[nn.Module]:
    return [layer for layers in lists_of(backbone, family) for layer in layers]


def depth_of(backbone: Any, family: Family) -> int:
    """The layers that a token passes. In ALBERT, they are one module again and again."""
    if family.shares_layers:
        return int(backbone.config.num_hidden_layers)
    return len(layers_of(backbone, family))


def levels(backbone: nn.Module, family: Family) -> dict[str, int]:
    """By each parameter's name: 0 for embeddings, and n for the nth layer and a norm after it."""
    owners = {
        id(weight): level
        for level, layer in enumerate(layers_of(backbone, family), 1)
        for weight in layer.parameters()
    }
    depths, passed = {}, 0
    for name, weight in backbone.named_parameters():
        if id(weight) in owners:
            depths[name] = passed = owners[id(weight)]
        elif "emb" in name or name.startswith(family.below_layers):
            depths[name] = 0
        else:
            depths[name] = 1 if name.startswith(family.beside_first_layer) else passed
    return depths


def keep(backbone: Any, family: Family, places: list[int]) -> None:
    """The config changes too, so that the model is saved and loaded as a shallower one."""
    config, first = backbone.config, 0
    if family.shares_layers:
        if len(places) != config.num_hidden_layers and config.num_hidden_groups > 1:
            raise PhraseMatchError("this ALBERT has several groups of layers. Keep them all.")
        config.num_hidden_layers = len(places)
        return
    # Such as Longformer's windows. Another family's list may only happen to be that long.
    for name in ["layer_types"] if config.model_type in FAMILIES else list(vars(config)):
        per_layer = getattr(config, name, None)
        if isinstance(per_layer, list) and len(per_layer) == depth_of(backbone, family) > len(
            places
        ):
            setattr(config, name, [per_layer[place] for place in places])
    for path, entry, layers in zip(
        family.layers, family.depths, lists_of(backbone, family), strict=False
    ):
        kept = [layer for place, layer in enumerate(layers, first) if place in places]
        backbone.set_submodule(path, nn.ModuleList(kept))
        setattr(config, entry, len(kept))
        first += len(layers)


def decodes(backbone: nn.Module, family: Family) -> bool:
    """Whether its last states come from a decoder."""
    two = family.kind == "encoder-decoder"
    return bool(lists_of(backbone, family)[1]) if two else family.kind == "decoder"
