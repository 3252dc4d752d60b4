import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import tiny

from phrasematch import Matcher
from phrasematch.data.sources import COMPETITION


@pytest.mark.slow
def test_a_sample_run_says_so_under_any_name(cli, training):
    Path("input/train.csv").rename("mine.csv")
    cli(*training, "--epochs", 1)
    assert "SAMPLE" in cli("runs").out
    assert "SAMPLE" in cli("predict", "run", "--input", "mine.csv").err
    assert json.loads(cli("evaluate", "run", "--input", "mine.csv", "--json").out)["sample"]
    assert (
        "was the bundled sample"
        in cli(*training, "--epochs", 1, "--input", "mine.csv", ok=False).err
    )


@pytest.mark.slow
def test_the_competition_s_zip_trains_and_predicts(cli, training):
    ids = ["1957604978889672", "0841466023e67463", "007", "NA", "007"]
    test = "id,anchor,target,context\n" + "".join(f"{i},null,valve {i},Z99\n" for i in ids)
    with zipfile.ZipFile(f"input/{COMPETITION}.zip", "w") as archive:
        archive.write("input/train.csv", "train.csv")
        archive.writestr("test.csv", test)
    Path("input/train.csv").unlink()
    assert "SAMPLE" not in cli(*training).err
    err = cli("predict", "run").err
    assert "missing fold 1, 2, 3, 4" in err and "Z99" in err
    header, *rows = (line.split(",") for line in Path("submissions/run.csv").read_text().split())
    assert header == ["id", "score"] and [name for name, _ in rows] == ids


def test_predict_passes_its_options_on(cli, trained):
    pairs, matcher = pd.read_csv("input/train.csv"), Matcher.load("run")
    for flag, options in (("--independent", {"independent": True}), ("--orders=1", {"orders": 1})):
        cli("predict", "run", "--input", "input/train.csv", "--output", "new/out.csv", flag)
        expected = matcher.predict(pairs, **options).tolist()
        assert pd.read_csv("new/out.csv").score.tolist() == pytest.approx(expected, abs=1e-6)


def test_evaluate_and_runs_agree_with_the_out_of_fold_file(cli, trained):
    oof = pd.read_csv("oof/run/fold0.csv")
    pearson = oof.score.corr(oof.prediction)
    command = ["evaluate", "run", "--input", "oof/run/fold0.csv"]
    assert f"Pearson  {pearson:.4f} (95% interval" in cli(*command).out
    assert json.loads(cli(*command, "--json").out)["pearson"] == pytest.approx(pearson)
    assert json.loads(cli("runs", "--json").out)[0]["pearson"] == pytest.approx(pearson)


def test_rank_prints_the_best_first_and_as_text(cli, trained):
    command = ["rank", "run", "--anchor", "tap", "--context", "F16", "--top", 2]
    candidates = ["heat drill", "fuel \x1b[31mvalve", "roof pad"]
    out = cli(*command, "--candidates", *candidates).out
    assert [line.split("  ")[1] for line in out.splitlines()] == ["fuel valve", "roof pad"]
    Path("list.txt").write_text("\n".join(candidates))
    assert (
        json.loads(cli(*command, "--input", "list.txt", "--json").out)[0]["target"] == "fuel valve"
    )


def test_rank_gives_each_row_back_with_its_id(cli, trained):
    Path("parts.csv").write_text("ref,target\n007,-OH group\nb,fuel valve\nc,fuel valve\n")
    command = ["rank", "run", "--anchor", "tap", "--input", "parts.csv", "--columns", "id=ref"]
    assert "-OH group  [007]" in cli(*command).out
    for _ in range(2):
        printed = json.loads(cli(*command, "--output", "best.csv", "--json").out)
    best = pd.read_csv("best.csv")
    assert list(best) == ["rank", "id", "target", "score"] and best["rank"].tolist() == [1, 2, 3]
    assert best.id.tolist() == [row["id"] for row in printed] and set(best.id) == {"007", "b", "c"}
    assert "'-OH group" in set(best.target) and "-OH group" in {row["target"] for row in printed}


def test_rank_writes_what_the_ending_says(cli, trained):
    command = ["rank", "run", "--anchor", "tap", "--candidates", "fuel valve", "roof pad"]
    cli(*command, "--output", "best.json")
    assert [row["rank"] for row in json.loads(Path("best.json").read_text())] == [1, 2]
    assert "End --output in" in cli(*command, "--output", "best.pdf", ok=False).err


def test_predict_answers_on_the_user_s_scale_and_under_their_id(cli):
    pairs = tiny.pairs(10).rename(columns={"id": "pair", "score": "stars"})
    pairs.assign(stars=5 * pairs.stars).to_csv("mine.csv", index=False)
    reading = ["--columns", "id=pair,score=stars", "--scale", 5, "--input", "mine.csv"]
    cli("train", "--fold", 0, "--config", "lexical", *reading)
    assert "from 0 to 5" in cli("predict", "lexical", "--input", "mine.csv").out
    stars = pd.read_csv("submissions/lexical.csv")
    cli("predict", "lexical", "--input", "mine.csv", "--scale", 1)
    shares = pd.read_csv("submissions/lexical.csv")
    assert stars.columns[0] == "pair" and shares.score.max() <= 1 < stars.score.max()
    assert stars.score.tolist() == pytest.approx((5 * shares.score).tolist(), abs=1e-5)
    assert f"on {len(pairs)} rows" in cli("evaluate", "lexical", "--input", "mine.csv").out


def test_an_out_of_fold_file_is_replaced_only_on_request(cli, trained):
    oof = Path("oof/run/fold0.csv")
    before, command = oof.read_bytes(), ["predict", "run", "--input", "input/train.csv"]
    assert "--overwrite" in cli(*command, "--output", oof, ok=False).err
    assert oof.read_bytes() == before
    cli(*command, "--output", oof, "--overwrite")
    assert list(pd.read_csv(oof)) == ["id", "score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict nope", "there is no run 'nope'"),
        ("predict run", "there is no input/test.csv"),
        ("predict run --input input/train.csv --output input/train.csv", "would be lost"),
        ("predict run --input input/train.csv --output input/train.csv/out.csv", "Check the path"),
        ("predict run --input input/train.csv --output out.xlsx", "End --output in .csv"),
        ("predict run --input input/train.csv --output out.json", "End --output in .csv"),
        ("search parts --anchor=", "--anchor: the phrase is empty"),
        ("rank run --anchor= --candidates tap", "--anchor: the phrase is empty"),
        ("evaluate run --input missing.csv", "missing.csv does not exist"),
        ("train --fold 5 --device cpu", "Choose from: 0, 1, 2, 3, 4, all, full"),
        ("train --fold 0 --config minilm", "Did you mean minilm-l6?"),
        ("train --fold 0 --name ../outside", "cannot name a run"),
    ],
)
def test_mistakes_get_a_short_message(arguments, message, cli, trained):
    assert message in cli(*arguments.split(), ok=False).err.replace("\\", "/")
