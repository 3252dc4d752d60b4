import json
import random
import shutil
from itertools import groupby
from pathlib import Path

import pandas as pd
import pytest
import tiny
import transformers as hf

from phrasematch.data.groups import Group
from phrasematch.data.tables import Source
from phrasematch.model.scorer import Scorer
from phrasematch.training import trainer
from phrasematch.training.pretraining import drawn_mask, passages, read_texts

LINES = [
    f"the {noun} {grade} of claim {n}"
    for n in range(4)
    for noun in ("fuel", "heat")
    for grade in tiny.GRADES
]


@pytest.fixture
def pretraining(backbone):
    Path("text.txt").write_text("\n".join(LINES))
    flags = "--input text.txt --output out --batch-tokens 96 --learning-rate 3e-3 --device cpu"
    return ["pretrain", "--backbone", backbone(), "--precision", "fp32", *flags.split()]


def record():
    return json.loads(Path("out/pretraining.json").read_text())


TASKS = {
    **dict.fromkeys(("bert", "mpnet", "deberta-v3", "modernbert"), "masked words"),
    **dict.fromkeys(("gpt2", "llama"), "next-token prediction"),
    "electra": "replaced-token detection",
}


@pytest.mark.parametrize("family", tiny.sweep(list(TASKS), "bert", "gpt2", "electra"))
def test_a_family_learns_its_own_task_and_is_then_a_backbone(
    family, pretraining, cli, backbone, scorer
):
    cli(*pretraining, "--backbone", backbone(family), "--epochs", 4)
    before, after = record()["held_out_loss"]
    assert record()["task"] == TASKS[family] and after < 0.9 * before
    (old, config), group = scorer(family), [Group("fuel valve", "", ["one-way tap"], 0)]
    new = Scorer.pretrained(config.model_copy(update={"backbone": "out"}))
    assert new.tokenizer(group)[0].targets == old.tokenizer(group)[0].targets
    assert not next(new.network.layers[0].parameters()).equal(
        next(old.network.layers[0].parameters())
    )


def test_electra_takes_a_generator_of_its_vocabulary(pretraining, cli, backbone):
    shutil.copytree(backbone("electra"), "generator", ignore=shutil.ignore_patterns("*.bin"))
    hf.ElectraForMaskedLM(hf.AutoConfig.from_pretrained("generator")).save_pretrained("generator")
    command = [*pretraining, "--backbone", backbone("electra"), "--epochs", 1, "--generator"]
    assert "another vocabulary" in cli(*command, backbone("roberta"), ok=False).err
    cli(*command, "generator")


@pytest.mark.parametrize(
    ("masking", "units"),
    [
        ("word", ["a", "heat-sink", "xyzzy", "of", "the", "fuel", "valve", ",", "pad"]),
        ("phrase", ["a", "heat-sinkxyzzy", "of", "the", "fuelvalve", ",", "pad"]),
    ],
)
@pytest.mark.parametrize("family", ["bert", "roberta", "deberta-v3"])
def test_masks_cover_whole_units_and_vary(masking, units, family, scorer):
    tokenizer, text = scorer(family)[0].tokenizer, "a heat-sink xyzzy of the fuel valve, pad"
    [passage] = passages([text], tokenizer.backend, tokenizer.specials, 64, masking)
    runs = groupby(zip(passage.units[1:-1], passage.ids[1:-1], strict=True), lambda pair: pair[0])
    spelt = ["".join(tokenizer.backend.id_to_token(i) for _, i in run) for _, run in runs]
    if family != "deberta-v3":  # whose tiny vocabulary lacks some letters
        assert [text.translate(dict.fromkeys(map(ord, "#Ġ"))) for text in spelt] == units
    assert len(spelt) == len(units)
    masks = [drawn_mask(passage, 0.3, random.Random(seed)) for seed in range(20)]
    assert len({mask.tobytes() for mask in masks}) > 3
    for mask in masks:
        assert mask.any() and not mask[[0, -1]].any()
        assert not set(passage.units[mask]) & set(passage.units[~mask])


def test_text_comes_from_lines_a_column_or_pairs():
    Path("lines.txt").write_text("Heat pad\r\n\r\nair pump\r\n", encoding="utf-16")
    Path("table.csv").write_text("ID;Text\n1;air pump\n2;heat pad\n")
    assert (
        read_texts(Source.of("lines.txt"))
        == read_texts(Source.of("table.csv"))
        == ["air pump", "heat pad"]
    )
    pd.DataFrame({"anchor": "a", "target": ["c", "b"], "score": 1}).to_csv("pairs.csv")
    assert read_texts(Source.of("pairs.csv")) == ["a; b; c"]


@pytest.mark.slow
def test_it_resumes_to_the_unbroken_result_and_keeps_finished_work(pretraining, cli, monkeypatch):
    def save_and_stop(*arguments, save=trainer.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "save_checkpoint", save_and_stop)
        assert "resumes" in cli(*pretraining, "--checkpoint-seconds", 0, ok=False).err
    assert "resuming after step 1" in cli(*pretraining).out
    cli(*pretraining, "--output", "unbroken")
    assert len({Path(name, "model.safetensors").read_bytes() for name in ("out", "unbroken")}) == 1

    assert "is finished" in cli(*pretraining).out
    assert "--overwrite" in cli(*pretraining, "--epochs", 1, ok=False).err
    Path("out/notes.txt").write_text("mine")
    cli(*pretraining, "--epochs", 1, "--overwrite")
    assert Path("out/notes.txt").read_text() == "mine"
    assert record()["settings"]["epochs"] == 1 and not list(Path().glob(".*.checkpoint"))


@pytest.mark.slow
def test_what_cannot_work_is_refused(pretraining, cli, backbone, trained):
    Path("other.csv").write_text("name,size\na,1\n")
    for flags, message in [
        (["--backbone", backbone("t5")], "a task that `pretrain` lacks"),
        (["--backbone", backbone("gpt2"), "--masking", "phrase"], "Leave out --masking"),
        (["--backbone", "models/run/fold0"], "is a trained fold"),
        (["--output", "models", "--overwrite"], "is not a result of `pretrain`"),
        (["--input", "other.csv"], "no column is named text"),
    ]:
        assert message in cli(*pretraining, *flags, ok=False).err
