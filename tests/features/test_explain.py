import json
from pathlib import Path

import pytest

from phrasematch import Matcher


def test_the_word_that_decides_a_score_has_the_largest_effect(trained, cli):
    asked = ["explain", "run", "--anchor", "Air pump", "--target", "heat valve", "--context", "F16"]
    found = json.loads(cli(*asked, "--json").out)
    alone = Matcher.load("run").score("air pump", "heat valve", "F16")
    assert found["score"] == pytest.approx(alone[0], abs=1e-6)
    strongest = max(found["words"], key=lambda word: word["effect"])
    assert (strongest["part"], strongest["word"]) == ("target", "valve")
    assert "target   valve" in cli(*asked).out


def test_each_row_is_the_score_of_the_pair_without_that_word(stacked):
    matcher = Matcher.load("stack")
    title = json.loads(Path("models/bert/run.json").read_text())["titles"]["F16"].split()
    words = matcher.explain("air pump", "valve", "F16")
    assert words.word.tolist() == ["air", "pump", *title, "valve"]
    anchors, contexts = ["pump", "air pump"], ["F16", " ".join(title[1:])]
    expected = matcher.score(anchors, ["valve"] * 2, contexts, independent=True)
    assert words.without[[0, 2]].tolist() == pytest.approx(expected, abs=1e-6)
    assert matcher.explain("air", "valve").part.tolist() == ["anchor", "target"]
