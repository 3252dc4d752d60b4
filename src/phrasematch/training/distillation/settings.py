"""The settings that `distill` has beyond those of `train`. Flags derive from them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Teaching(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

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
