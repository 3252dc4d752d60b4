"""Makes the model that ships as `pretrained`, from the competition's training rows alone."""

import argparse
import random
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from phrasematch import train
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.embedder import Embedder
from phrasematch.model.hub import backbone_folder
from phrasematch.runtime.hardware import Hardware

SETTINGS = {
    "config": "cpu-best",
    "lora_rank": 24,
    "head_learning_rate": 8e-4,
    "rating_weight": 0.02,
    "small_groups": 0.2,
}
COLUMNS = ["anchor", "context", "target", "score", "rating"]
RETRIEVER = "sentence-transformers/all-MiniLM-L6-v2"


def like_a_corpus(rated: pd.DataFrame, chance: random.Random) -> pd.DataFrame:
    """The rows, with what a search meets and the competition lacks. Rules label what is added."""
    phrases = sorted(set(rated["target"]))
    anchors = sorted(set(rated["anchor"]))
    embed = Embedder(*load_pretrained(backbone_folder(RETRIEVER)))
    cpu = Hardware(torch.device("cpu"))
    nearest = dict(
        zip(anchors, np.argsort(-embed(anchors, cpu) @ embed(phrases, cpu).T)[:, :50], strict=True)
    )
    known = {anchor: {anchor, *rows} for anchor, rows in rated.groupby("anchor")["target"]}

    rows = []
    for _, group in rated.groupby(["anchor", "context"]):
        anchor, context = group["anchor"].iloc[0], group["context"].iloc[0]
        context = "" if chance.random() < 0.1 else context
        rows += group.assign(context=context)[COLUMNS].to_numpy().tolist()
        if chance.random() < 0.35:  # phrases drawn at random, which are nearly always unrelated
            drawn = chance.sample(phrases, chance.randint(2, 10))
            rows += [[anchor, context, text, 0, "0"] for text in drawn if text not in known[anchor]]
        if chance.random() < 0.2:  # what a retriever also finds: most are only of the same field
            near = [phrases[at] for at in nearest[anchor] if phrases[at] not in known[anchor]]
            drawn = chance.sample(near, min(len(near), 10))
            rows += [[anchor, context, text, 0.25, ""] for text in drawn]
    for _ in range(100):  # long texts, each against itself and against another
        text, other = (" and ".join(chance.sample(phrases, chance.randint(3, 7))) for _ in "12")
        rows += [[text, "", text, 1, "4"], [text, "", other, 0, "0"]]
    return pd.DataFrame(rows, columns=COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Run it again to resume.")
    parser.add_argument("input", type=Path, help="The training rows, with Google's ratings.")
    parser.add_argument("--threads", type=int, default=0)
    given = parser.parse_args()
    rated = pd.read_csv(given.input, keep_default_na=False, dtype={"rating": str})
    rows = like_a_corpus(rated, random.Random(0))
    train("full", name="pretrained-merged", input=rows, threads=given.threads, **SETTINGS)


if __name__ == "__main__":
    main()
