"""Trains one fold of a member with trees. It takes too little time to need checkpoints."""

import time
from dataclasses import replace

from phrasematch.data.groups import group_pairs
from phrasematch.metrics import is_collapsed, pearson
from phrasematch.model.backbones import load_pretrained
from phrasematch.model.embedder import Embedder
from phrasematch.model.forest import Evidence, Forest, ForestScorer
from phrasematch.model.hub import untrained_backbone
from phrasematch.model.members import save_forest
from phrasematch.store.runs import FULL, Fold, FoldResult
from phrasematch.training.fold import FoldTrainer
from phrasematch.training.objective import seed_for


class ForestTrainer(FoldTrainer):
    def check(self, fold: Fold) -> None:
        self._embedder()

    def train(self, fold: Fold) -> FoldResult:
        job, embedder, started = self.job, self._embedder(), time.perf_counter()
        rows = job.pairs[job.pairs["fold"] != fold]
        grouping = group_pairs(rows, job.titles)
        evidence = Evidence(grouping, embedder, self.hardware)
        labels = grouping.labels(rows["score"]).astype(float)
        seed = seed_for(job.config, fold, "trees") % 2**31
        forest = Forest.fit(evidence, labels, job.config.small_groups, seed)
        seconds = time.perf_counter() - started

        collapsed = is_collapsed(forest.scores(evidence, independent=False))
        result = FoldResult(fold, None, 0, False, collapsed, seconds)
        scorer = ForestScorer(forest, embedder)
        oof = None if fold == FULL else self.predicted(scorer, fold)
        if oof is not None:
            result = replace(result, pearson=pearson(oof["score"], oof["prediction"]))
        save_forest(scorer, self.hardware, self.run.tied(result, oof), self.run.model(fold))
        if oof is not None:
            self.run.write_oof(fold, oof)
        return result

    def _embedder(self) -> Embedder | None:
        if self.job.config.member == "lexical":
            return None
        name = self.job.config.backbone
        folder = untrained_backbone(name, self.job.manifest.revisions.get(name))
        return Embedder(*load_pretrained(folder))
