import numpy as np
import pandas as pd
import pytest

from phrasematch import Matcher, PhraseMatchError, read_oof, train

pytestmark = pytest.mark.slow


def test_a_column_that_knows_more_than_the_members_reaches_the_trees(cli):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"anchor": [f"pump {row % 40}" for row in range(800)]})
    rows["target"] = [f"part {row}" + " pump" * (row % 3) for row in range(800)]
    rows["Citations"] = rng.integers(0, 50, 800)
    rows["score"] = rows.Citations / 70 + 0.1 * (rows.index % 3)
    rows.to_csv("rows.csv", index=False)
    train("all", config="lexical", input="rows.csv", folds=2)
    flags = ["--input", "rows.csv", "--blender", "lightgbm", "--features"]
    cli("stack", *flags, "citations")
    before, after = (read_oof(name) for name in ("lexical", "stack"))
    assert before.prediction.corr(before.score) < 0.6 < 0.9 < after.prediction.corr(after.score)

    cli("predict", "stack", "--input", "rows.csv")
    matcher, result = Matcher.load("stack"), pd.read_csv("submissions/stack.csv").score
    np.testing.assert_allclose(matcher.predict(rows[::-1])[::-1], result, atol=1e-6)
    assert result.corr(rows.score) > 0.9
    with pytest.raises(PhraseMatchError, match="reads the columns 'citations'"):
        matcher.score("pump", "part")
    assert "cannot be a feature" in cli("stack", *flags, "Score", ok=False).err
    assert "no column is named age" in cli("stack", *flags, "age", ok=False).err
    kernel = ["kernel", "stack", "--owner", "me", "--output", "bundle"]
    assert "Stack without --features" in cli(*kernel, ok=False).err
