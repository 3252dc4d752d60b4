"""Pairs of the kinds that a search meets, for a teacher to label."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from phrasematch.data.text import canonical
from phrasematch.documents.sentences import split_sentences
from phrasematch.documents.terms import document_terms
from phrasematch.model.retriever import Retriever
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.distillation import made_pairs
from phrasematch.training.fold import COLUMNS

TURNED_PAIRS, SEARCHED_TARGETS, SEARCHED_TERMS = 40_000, 1_500, 750
# A search's finds are drawn from this many nearest phrases. Those of a synonym are its look-alikes.
NEAREST, FINDS, LOOK_ALIKES = 30, 12, 2
STRANGERS_GROUPS, STRANGERS = 6_000, 4


def claim_terms(file: Path) -> list[str]:
    claims = [line.split("\t")[1] for line in file.read_text("utf-8").splitlines()]
    sentences = [own for claim in claims for own in document_terms(split_sentences(claim))]
    return sorted({canonical(term.wording) for own in sentences for term in own})


def unlabelled_pairs(rated: pd.DataFrame, synonyms: pd.DataFrame, terms: list[str]) -> pd.DataFrame:
    """Targets turned into anchors, synonyms among their look-alikes, and the retriever's finds."""
    rng, anchors = random.Random(0), sorted(set(rated["anchor"]))
    names = synonyms.groupby("anchor")["target"].agg(list)
    phrases = sorted({*anchors, *rated["target"], *names.index, *terms})
    embed = Retriever.stock().embedder
    vectors = pd.DataFrame(embed(phrases, Hardware(torch.device("cpu"))), phrases)

    def nearest(texts: list[str], among: list[str], count: int) -> list[list[str]]:
        known = torch.tensor(vectors.loc[among].to_numpy())
        parts = torch.tensor(vectors.loc[texts].to_numpy()).split(1000)
        places = torch.cat([(part @ known.T).topk(count).indices for part in parts])
        return [[among[at] for at in row] for row in places.tolist()]

    turned = made_pairs(rated, TURNED_PAIRS, set(anchors), seed=0)
    unused = sorted(set(rated["target"]) - {*anchors, *turned["anchor"], *names.index})
    new = [*names.index, *rng.sample(unused, SEARCHED_TARGETS), *rng.sample(terms, SEARCHED_TERMS)]
    # The teacher knows no anchor without a class, so each takes that of the nearest rated phrase.
    classes = dict(zip(rated["target"], rated["context"], strict=True))
    contexts = [classes[phrase] for [phrase] in nearest(new, sorted(classes), 1)]
    groups = sorted(set(zip(rated["anchor"], rated["context"], strict=True)))
    searches = [*zip(new, contexts, strict=True), *groups]
    known, rows = rated.groupby("anchor")["target"].agg(set), []
    finds = nearest([anchor for anchor, _ in searches], phrases, NEAREST)
    for (anchor, context), near in zip(searches, finds, strict=True):
        own = names.get(anchor, [])
        targets = {*own, *rng.sample(near, LOOK_ALIKES if own else FINDS)}
        targets |= {*rng.sample(phrases, rng.choice([0, 0, 1] if own else [0, 1, 2, 4]))}
        rows += [(anchor, text, context) for text in sorted(targets - known.get(anchor, set()))]
    pairs = pd.concat([turned, pd.DataFrame(rows, columns=COLUMNS)]).drop_duplicates()
    return pairs.assign(id=np.arange(len(pairs)))[["id", *COLUMNS]]


def strangers(taught: pd.DataFrame, synonyms: pd.DataFrame) -> pd.DataFrame:
    """For some groups, random synonyms of other concepts.

    Without them a rare word would only ever be a synonym, and a student takes each one for that.
    """
    rng, names, rows = random.Random(0), sorted(set(synonyms["target"])), []
    groups = rng.sample(list(taught.groupby(["anchor", "context"])), STRANGERS_GROUPS)
    for (anchor, context), own in groups:
        drawn = set(rng.sample(names, STRANGERS)) - set(own["target"])
        rows += [(anchor, text, context) for text in sorted(drawn)]
    return pd.DataFrame(rows, columns=COLUMNS)
