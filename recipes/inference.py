"""What an untouched inference model makes of two terms, in both directions."""

from pathlib import Path

import pandas as pd
import torch
from learning import DEVICE, autocast
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from phrasematch.model.encoder import Block, Encoder, Route, run_block

LENGTH, PAIRS_AT_ONCE = 24, 1024
# Of each term, so that both sentences fit.
TERM_TOKENS = 6


@torch.no_grad()
def inference_logits(folder: Path, pairs: pd.DataFrame) -> Tensor:
    """Pairs by six: contradiction, entailment and neutral, and the same with the two swapped."""
    classifier = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    classifier.to(DEVICE).eval()
    encoder, tokenizer = Encoder.of(classifier.deberta), AutoTokenizer.from_pretrained(folder)
    codes, terms = pd.factorize(pd.concat([pairs["anchor"], pairs["target"]]))
    opening, stop = tokenizer(["It uses a", "."], add_special_tokens=False)["input_ids"]
    sentences = [
        torch.tensor([*opening, *ids[:TERM_TOKENS], *stop, tokenizer.sep_token_id])
        for ids in tokenizer(list(terms), add_special_tokens=False)["input_ids"]
    ]
    padded = torch.nn.utils.rnn.pad_sequence(sentences, batch_first=True).to(DEVICE)
    anchors, targets = padded[torch.from_numpy(codes)].chunk(2)
    start = torch.full_like(anchors[:, :1], tokenizer.cls_token_id)
    forward = torch.cat([start, anchors, targets], dim=1)
    backward = torch.cat([start, targets, anchors], dim=1)
    ids = torch.cat([forward, backward])
    ids = ids.gather(1, (ids == 0).int().argsort(dim=1, stable=True))  # the padding goes last

    layers = encoder.encoder["layer"].children()
    run = torch.compile(run_block, dynamic=False) if DEVICE.type == "cuda" else run_block
    route = Route([[Block(layer, torch.nn.Identity())] for layer in layers], run=run)
    logits = []
    for batch in ids.split(PAIRS_AT_ONCE):
        positions = torch.arange(batch.shape[1], device=DEVICE).expand_as(batch)
        bias = -1e4 * (batch == 0)[:, None, None].float()
        words = encoder.get_input_embeddings()(batch)
        with autocast():
            states = encoder(words, 0 * batch, positions, bias, route, LENGTH, running=True)
            logits.append(classifier.classifier(classifier.pooler(states[-1])).float())
    return torch.cat(torch.cat(logits).chunk(2), dim=1).cpu()
