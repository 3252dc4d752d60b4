"""Teaches the retriever to bring a phrase near its synonyms and away from its neighbours."""

import copy
import random

import pandas as pd
import torch
from learning import DEVICE, autocast
from peft import LoraConfig, LoraModel
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from phrasematch.model.storage import lora_factors
from phrasematch.training.optimizers import linear

RANK, RATE, ANCHORS, SHARPNESS = 16, 1.5e-3, 1024, 20
PHRASE_TOKENS, PASSAGE_TOKENS, PASSAGES = 12, 96, 48
# In each step an anchor comes with one target from each of these bands of scores.
CLOSE, DISTANT = 0.62, 0.4
# It also embeds abstracts, whose vectors are to stay as they were.
PASSAGE_WEIGHT = 20


class Embedder:
    def __init__(self, backbone: str) -> None:
        self.model = AutoModel.from_pretrained(backbone, dtype=torch.float32).to(DEVICE).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(backbone)

    def tokens(self, texts: list[str], length: int = PHRASE_TOKENS) -> Tensor:
        encoded = self.tokenizer(texts, padding="max_length", truncation=True, max_length=length)
        return torch.tensor(encoded["input_ids"], device=DEVICE)

    def vectors(self, tokens: Tensor) -> Tensor:
        is_real = tokens != self.tokenizer.pad_token_id
        with autocast():
            states = self.model(input_ids=tokens, attention_mask=is_real.long())[0]
        return functional.normalize((states.float() * is_real[..., None]).sum(dim=1))

    @torch.no_grad()
    def all_vectors(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.vectors(part) for part in tokens.split(2048)])


def fit_retriever(
    backbone: str, labelled: pd.DataFrame, passages: list[str], steps: int
) -> dict[str, Tensor]:
    """LoRA's factors. Among all of a step's targets, an anchor must pick its own close one."""
    embedder = Embedder(backbone)
    stock = copy.deepcopy(embedder.model)
    codes, phrases = pd.factorize(pd.concat([labelled["anchor"], labelled["target"]]))
    pairs = labelled.assign(anchor=codes[: len(labelled)], target=codes[len(labelled) :])
    pairs = pairs[pairs["anchor"] != pairs["target"]]
    distant = pairs[pairs["low"] <= DISTANT].groupby("anchor")["target"].agg(list).to_dict()
    # The stock model finds what it has found already. Stated pairs are what it has to learn.
    close = pairs[pairs["low"] >= CLOSE]
    weights = close["kind"].map({"rated": 2, "stated": 3, "searched": 0.5, "turned": 0.25})
    drawn = close.sample(steps * ANCHORS, replace=True, weights=weights, random_state=0)
    phrase_tokens = embedder.tokens(list(phrases))
    passage_tokens = embedder.tokens(passages, PASSAGE_TOKENS)
    passage_vectors = embedder.all_vectors(passage_tokens)

    torch.manual_seed(0)
    lora = LoraConfig(r=RANK, lora_alpha=32, target_modules=["query", "key", "value", "dense"])
    adapted, rng = LoraModel(embedder.model, lora, "default"), random.Random(0)
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)
    wanted = torch.arange(ANCHORS, device=DEVICE)
    for step, batch in enumerate(drawn[["anchor", "target"]].to_numpy().reshape(steps, -1, 2)):
        anchors, targets = batch.T.tolist()
        others = [rng.choice(distant.get(anchor) or range(len(phrases))) for anchor in anchors]
        numbers = torch.tensor([*anchors, *targets, *others], device=DEVICE)
        vectors = embedder.vectors(phrase_tokens[numbers])
        logits = SHARPNESS * vectors[:ANCHORS] @ vectors[ANCHORS:].T
        is_itself = numbers[:ANCHORS, None] == numbers[ANCHORS:]
        loss = functional.cross_entropy(logits.masked_fill(is_itself, -SHARPNESS), wanted)
        chosen = torch.randint(len(passages), [PASSAGES], device=DEVICE)
        cosines = (embedder.vectors(passage_tokens[chosen]) * passage_vectors[chosen]).sum(dim=1)
        optimizer.param_groups[0]["lr"] = RATE * linear(step, steps, round(0.1 * steps))
        (loss + PASSAGE_WEIGHT * (1 - cosines.mean())).backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.merge_and_unload()
    return lora_factors(embedder.model.cpu(), stock.cpu(), RANK)
