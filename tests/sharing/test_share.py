"""`share`, and loading what it pushed: the hub's own client, against a stand-in on the loopback."""

import re
import shutil
from pathlib import Path

import fake_hub
import pandas as pd
import pytest
import tiny
from editing import edit_json
from huggingface_hub import ModelCard

from phrasematch import Matcher, PhraseMatchError, note, read_oof, share, stack, train
from phrasematch.store.catalogue import PRETRAINED

STORED = Path(__file__).parents[1] / "stored"
PAIRS = tiny.pairs(3)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with fake_hub.serving(monkeypatch) as server:
        monkeypatch.setenv("HF_TOKEN", fake_hub.TOKEN)
        yield server


def scores(name):
    return Matcher.load(name).predict(PAIRS).tolist()


def card(folder="out"):
    return Path(folder, "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["bert", "stack"])
def test_a_pushed_model_loads_by_its_name_with_the_same_scores(name, stacked, hub, cli):
    out = cli("share", name, "--output", "out", "--push").out
    assert "which is private" in out and hub.private
    expected = scores(name)
    shutil.rmtree("models")
    [code] = re.findall(r"```python\n(.*?)```", hub.files["README.md"].decode(), re.S)
    exec(code, loaded := {})
    assert loaded["matcher"].predict(PAIRS).tolist() == expected == scores("out")
    cli("predict", f"ann/{name}")
    assert Path(f"submissions/{name}.csv").exists()

    hub.refusals = [(503, {})] * 9
    fake_hub.forget_downloads()
    assert scores(f"ann/{name}") == expected


def test_it_holds_no_training_row_note_or_local_path(stacked, hub, backbone):
    note("bert", "a secret idea")
    for file in ("models/bert/mine.csv", "models/bert/fold0/mine.json"):
        shutil.copyfile("input/train.csv", file)
    share("bert", output="out")
    shutil.copyfile("input/train.csv", "out/mine.csv")
    share("bert", output="out", push=True)
    assert Path("out/mine.csv").exists()
    everything = b"".join(hub.files.values())
    rows = pd.read_csv("input/train.csv")
    phrases = {text for text in [*rows.anchor, *rows.target] if " " in text}
    in_every_model = Path("out/README.md").read_text() + str(PRETRAINED.manifest().titles)
    secrets = [text for text in phrases if text not in in_every_model]
    secrets += ["a secret idea", str(Path(backbone()).parent)]
    assert len(secrets) > 50 and not [text for text in secrets if text.encode() in everything]


def test_the_card_gives_the_scores_and_the_credit(stacked):
    note("bert", leaderboard=0.8123)
    share("bert", output="out", repo="team/valves")
    oof = read_oof("bert")
    fold = oof[oof.fold == 1]
    assert f"Pearson {oof.score.corr(oof.prediction):.4f} (95% interval" in card()
    assert f"fold 1: {fold.score.corr(fold.prediction):.4f}" in card() and "0.8123" in card()
    assert 'Matcher.load("team/valves")' in card()
    assert ModelCard(card()).data.library_name == "phrasematch"
    assert "has not said where" in card() and "Aslanyan" not in card()
    share("bert", output="out", credit="Labels by Acme, CC0.")
    assert "Labels by Acme, CC0." in card() and "has not said where" not in card()


def test_the_card_credits_the_competition_and_marks_the_sample():
    share(train(0, config="lexical"), output="sample")
    assert "say nothing about real data" in card("sample") and "Aslanyan" not in card("sample")
    anchors = dict.fromkeys(PRETRAINED.manifest().anchor_folds, 0)
    edit_json(
        "models/sample-lexical/run.json",
        lambda record: record.update(sample=False, anchor_folds=anchors),
    )
    share("sample-lexical", output="out")
    assert "Grigor Aslanyan and Ian Wetherbee" in card() and "CC BY 4.0" in card()


@pytest.mark.parametrize("example", ["model-1", "model-3-trees", "stack-1", "export-3"])
def test_stored_work_of_any_kind_is_shared_whole(example):
    [folder] = [path for path in STORED.rglob(example) if path.is_dir()]
    assert scores(share(folder, output="out")) == scores(folder)


def test_a_folder_that_an_earlier_release_wrote_loads_and_is_known_as_ours(trained):
    shutil.copytree(STORED / "shared-1", "out")
    [source] = [path for path in STORED.rglob("model-3-trees") if path.is_dir()]
    assert scores("out") == scores(source)
    share("run", output="out", overwrite=True)
    assert not list(Path("out").rglob("forest.json")) and scores("out") == scores("run")


def test_an_edited_card_is_kept_and_pushed(trained, hub):
    share("run", output="out")
    Path("out/README.md").write_text(edited := card() + "My own words.\n", "utf-8")
    share("run", output="out", push=True, public=True)
    assert hub.files["README.md"].decode() == edited and not hub.private
    share("run", output="out", overwrite=True)
    assert "My own words" not in card() and card("out/kept") == edited


def test_another_model_replaces_a_folder_or_a_repository_only_on_request(stacked, hub):
    options = {"repo": "ann/best", "push": True}
    share("stack", output="out", **options)
    first = Matcher.load("ann/best")
    with pytest.raises(PhraseMatchError, match=r"other inputs.*--overwrite"):
        share("bert", output="out")
    with pytest.raises(PhraseMatchError, match=r"has files already.*--overwrite"):
        share("bert", output="other", **options)
    share("bert", output="out", overwrite=True, **options)
    assert not [name for name in hub.files if "stack" in name or "members" in name]
    assert scores("ann/best") == scores("bert")
    assert first.predict(PAIRS).tolist() == scores("stack")


def test_a_public_repository_is_written_only_with_public(trained, hub):
    hub.commit({".gitattributes": b""})
    with pytest.raises(PhraseMatchError, match=r"is public\. Add --public"):
        share("run", output="out", push=True)
    assert len(hub.commits) == 1


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        ("run --output input", fake_hub.TOKEN, "is not a shared model"),
        ("run --output models/run --overwrite", fake_hub.TOKEN, "is not a shared model"),
        ("pretrained --output out", fake_hub.TOKEN, "comes with the package"),
        ("run --output out --public", fake_hub.TOKEN, "Add --push"),
        ("run --output out --repo run", fake_hub.TOKEN, "--repo USER/MODEL"),
        ("run --output out --push", "", "hf auth login"),
        ("run --output out --push", "hf_expired", "hf auth login"),
        ("run --output out --push --repo bob/run", fake_hub.TOKEN, "a token that may write"),
    ],
)
def test_mistakes_get_their_remedy(arguments, token, message, trained, cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token)
    assert message in cli("share", *arguments.split(), ok=False).err


def test_a_stack_with_a_teammate_s_file_is_refused(stacked):
    read_oof("roberta").to_csv("bob.csv", index=False)
    stack(["bert"], name="team", external=["bob.csv"], blender="mean")
    with pytest.raises(PhraseMatchError, match="Stack without it"):
        share("team", output="out")


def test_a_name_that_is_no_shared_model_gets_its_remedy(hub, backbone):
    with pytest.raises(PhraseMatchError, match="For a private model, log in"):
        Matcher.load("ann/missing")
    hub.publish(backbone())
    with pytest.raises(PhraseMatchError, match="--backbone ann/plain"):
        Matcher.load("ann/plain")
    assert not [path for path in hub.paths if "safetensors" in path]


def test_a_mistyped_path_is_not_sent_to_the_hub(hub):
    Path("team").mkdir()
    for name in ("models/typo", "team/typo", "./ann/model", "a/b/c"):
        with pytest.raises(PhraseMatchError, match="there is no run"):
            Matcher.load(name)
    assert not hub.paths
