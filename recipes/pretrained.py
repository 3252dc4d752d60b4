"""Makes the model that ships as `pretrained`, from the competition's training rows alone."""

import argparse
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from phrasematch import train
from phrasematch.config import read_settings, validated
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.embedder import Embedder
from phrasematch.model.hub import pinned_folder
from phrasematch.model.storage import load_scorer, save_as_lora
from phrasematch.runtime.hardware import Hardware
from phrasematch.search.indexing import RETRIEVER, REVISION
from phrasematch.store.runs import FULL, Run

BASE = {
    "name": "cross-encoder/nli-deberta-v3-base",
    "revision": "6c749ce3425cd33b46d187e45b92bbf96ee12ec7",
}
SETTINGS: dict[str, Any] = {
    "config": "cpu-best",
    "lora_rank": 24,
    "head_learning_rate": 8e-4,
    "rating_weight": 0.02,
    "small_groups": 0.2,
}
COLUMNS = ["anchor", "context", "target", "score", "rating"]


def like_a_corpus(rated: pd.DataFrame, chance: random.Random) -> pd.DataFrame:
    """The rows, with what a search meets and the competition lacks. Rules label what is added."""
    phrases = sorted(set(rated["target"]))
    anchors = sorted(set(rated["anchor"]))
    embed = Embedder(*load_pretrained(pinned_folder(RETRIEVER, REVISION)))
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


def pack(run: Run, target: Run, base: dict[str, str]) -> None:
    """As a run that holds LoRA's factors in place of the backbone."""
    manifest, result = run.manifest(), run.result(FULL)
    assert result is not None
    # A run that starts from it gets its settings, and a user's pairs have no ratings.
    plain = validated({**read_settings("cpu-best"), "backbone": manifest.config.backbone})
    shipped = replace(manifest, settings=plain.recipe(), source="train_rated.csv")
    target.write_manifest(replace(shipped, has_contexts=False, identical_is_one=True))
    scorer = load_scorer(run.model(FULL), torch.device("cpu"))
    save_as_lora(
        scorer, base, manifest.config.lora_rank, target.tied(result, None), target.model(FULL)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Run it again to resume.")
    parser.add_argument("input", type=Path, help="The training rows, with Google's ratings.")
    parser.add_argument("output", type=Path, help="Such as src/phrasematch/pretrained.")
    parser.add_argument("--threads", type=int, default=0)
    given = parser.parse_args()
    rated = pd.read_csv(given.input, keep_default_na=False, dtype={"rating": str})
    rows = like_a_corpus(rated, random.Random(0))
    name = train(FULL, name="pretrained-merged", input=rows, threads=given.threads, **SETTINGS)
    pack(Run.named(name), Run(given.output), BASE)


if __name__ == "__main__":
    main()
