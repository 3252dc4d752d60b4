"""Static word vectors as a backbone without layers, which trains, saves and ships as any other."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel

from phrasematch.data.word_vectors import read_word_vectors
from phrasematch.features.tokens import Specials
from phrasematch.model.families import WORD_VECTORS

# In capitals, which no phrase has by the time it is tokenized.
SPECIALS = ("[CLS]", "[SEP]", "[PAD]", "[UNK]")
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
ENDINGS = ("s", "es", "ed", "ing", "er", "or", "ion", "ation", "ment", "able", "al", "ic", "ly")
# The size of a made-up vector, as a share of a word's.
FILLER_SIZE = 0.5


class WordVectorsConfig(PreTrainedConfig):
    model_type = WORD_VECTORS

    def __init__(
        self, vocab_size: int = 1, hidden_size: int = 1, dropout: float = 0.0, **others: Any
    ) -> None:
        super().__init__(**others)
        self.vocab_size, self.hidden_size, self.dropout = vocab_size, hidden_size, dropout


class WordVectors(PreTrainedModel):
    config_class = WordVectorsConfig

    def __init__(self, config: WordVectorsConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def forward(self, inputs_embeds: torch.Tensor, **_: Any) -> tuple[torch.Tensor]:
        return (self.dropout(inputs_embeds),)


def register() -> None:
    AutoConfig.register(WORD_VECTORS, WordVectorsConfig, exist_ok=True)
    AutoModel.register(WordVectorsConfig, WordVectors, exist_ok=True)


def load(path: Path, dropout: float) -> tuple[PreTrainedModel, Tokenizer, Specials]:
    """An unknown word is read as its longest known beginning, then as endings and letters."""
    words, table = read_word_vectors(path)
    pieces = [*SPECIALS, *LETTERS, *(f"##{piece}" for piece in (*LETTERS, *ENDINGS))]
    known = set(words)
    pieces = [piece for piece in pieces if piece not in known]
    fillers = np.random.default_rng(0).normal(size=(len(pieces), table.shape[1]))
    table = np.concatenate([(FILLER_SIZE * table.std() * fillers).astype(np.float32), table])

    vocabulary = {word: token for token, word in enumerate([*pieces, *words])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=SPECIALS[3]))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backbone = WordVectors(WordVectorsConfig(len(table), table.shape[1], dropout))
    backbone.embeddings.weight.data = torch.from_numpy(table)
    return backbone.eval(), tokenizer, Specials(*range(len(SPECIALS)))
