"""The settings of `pretrain`. Flags derive from them."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from phrasematch.config import Config


class Pretraining(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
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
