"""Teaches the retriever to bring a phrase near its synonyms and away from its look-alikes."""

import random
from collections import defaultdict

import pandas as pd
import torch
from peft import LoraConfig, LoraModel
from torch.nn import functional

from phrasematch.model.embedder import Embedder
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.techniques import rate_share

RANK, RATE, STEPS, ANCHORS, SHARPNESS, LONGEST = 16, 1.5e-3, 450, 128, 20, 12
# In each step an anchor comes with one target from each of these bands of scores.
CLOSE, DISTANT = 0.6, 0.3


def fit_retriever(embedder: Embedder, rows: pd.DataFrame, hardware: Hardware) -> None:
    """Contrastive: among all of a step's targets, an anchor must pick its own close one."""
    close, distant = defaultdict(list), defaultdict(list)
    for anchor, target, score in zip(rows["anchor"], rows["target"], rows["score"], strict=True):
        if score >= CLOSE and anchor != target:
            close[anchor].append(target)
        elif score <= DISTANT:
            distant[anchor].append(target)
    phrases = sorted({*rows["anchor"], *rows["target"]})
    place, tokenizer = {phrase: at for at, phrase in enumerate(phrases)}, embedder.tokenizer
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding(length=LONGEST)
    ids = torch.tensor([one.ids for one in tokenizer.encode_batch(phrases)], device=hardware.device)

    torch.manual_seed(0)
    lora = LoraConfig(r=RANK, lora_alpha=32, target_modules=["query", "key", "value", "dense"])
    model = LoraModel(embedder.backbone, lora, "default").to(hardware.device).train()
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], fused=True)
    # An anchor with many close targets comes more often, but less than in proportion.
    anchors = [anchor for anchor, own in close.items() for _ in range(round(len(own) ** 0.5))]
    rng, wanted = random.Random(0), torch.arange(ANCHORS, device=hardware.device)
    for step in range(STEPS):
        drawn = rng.sample(anchors, ANCHORS)
        texts = [*drawn, *(rng.choice(close[anchor]) for anchor in drawn)]
        texts += [rng.choice(distant[anchor] or phrases) for anchor in drawn]
        tokens = ids[[place[text] for text in texts]]
        with hardware.autocast():
            vectors = _vectors(model, tokens, tokens != embedder.specials.padding)
        loss = functional.cross_entropy(SHARPNESS * vectors[:ANCHORS] @ vectors[ANCHORS:].T, wanted)
        optimizer.param_groups[0]["lr"] = RATE * rate_share("linear", step, STEPS, 0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.merge_and_unload()
    torch.nn.Module.to(embedder.backbone, "cpu").eval()


def _vectors(model: torch.nn.Module, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Phrases of like length go together, which spares half of the padding."""
    lengths, order = mask.sum(dim=1).sort()
    parts = []
    for rows, own in zip(order.chunk(4), lengths.chunk(4), strict=True):
        ids, real = tokens[rows, : own[-1]], mask[rows, : own[-1]]
        states = model(input_ids=ids, attention_mask=real.long())[0]
        parts.append((states.float() * real[..., None]).sum(dim=1))
    return functional.normalize(torch.cat(parts)[order.argsort()])
