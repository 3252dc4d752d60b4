import gc
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, FunnelConfig, FunnelModel

from phrasematch import Matcher, PhraseMatchError
from phrasematch.config import Config
from phrasematch.model import backbones
from phrasematch.model.scorer import Scorer
from phrasematch.model.storage import load_scorer, save_scorer
from phrasematch.store.runs import FoldResult


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def load(folder="copy"):
    return Scorer.pretrained(Config(backbone=folder))


@pytest.fixture
def copy(backbone):
    shutil.copytree(backbone(), "copy")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("copy/vocab.txt").unlink(), "vocab.txt"),
        (lambda: Path("copy/config.json").unlink(), "config.json cannot be read"),
        (lambda: Path("copy/model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda: edit("copy/config.json", lambda c: c.update(num_hidden_layers=3)), "lack"),
        (lambda: edit("copy/config.json", lambda c: c.update(model_type="vit")), "'vit' model"),
        (
            lambda: edit(
                "copy/config.json", lambda c: c.update(architectures=["ElectraForMaskedLM"])
            ),
            "generator",
        ),
    ],
)
def test_an_unusable_backbone_is_refused(damage, message, copy):
    damage()
    with pytest.raises(PhraseMatchError, match=message):
        load()


@pytest.mark.parametrize("entries", [{"model_type": "unilm"}, {}])
def test_a_checkpoint_in_bert_s_format_loads_as_bert(entries, copy):
    expected = load().network.backbone.state_dict()
    edit("copy/config.json", lambda config: (config.pop("model_type"), config.update(entries)))
    torch.testing.assert_close(load().network.backbone.state_dict(), expected)
    edit("copy/config.json", lambda config: config.update(rel_pos_bins=32))
    with pytest.raises(PhraseMatchError, match="known to work: bert"):
        load()


def test_an_unknown_family_whose_layers_cannot_be_found_is_refused(copy):
    sizes = {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16}
    FunnelModel(FunnelConfig(vocab_size=2000, **sizes)).save_pretrained("copy")
    with pytest.raises(PhraseMatchError, match="'funnel' model, and its layers cannot be found"):
        load()


def test_a_mistyped_folder_is_not_taken_for_a_hub_name():
    with pytest.raises(PhraseMatchError, match=r"the folder \./debrta does not exist\. Check"):
        load("./debrta")


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_no_kernel_is_fetched_from_the_hub(family, backbone):
    model = backbones.load_backbone(Path(backbone(family)))
    assert not model.train().use_kernels


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps")
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_as_on_windows_a_loaded_model_maps_no_file(family, scorer, monkeypatch):
    cpu, result = torch.device("cpu"), FoldResult(0, None, 0, False, False, 0.0)
    save_scorer(scorer(family)[0], result, Path("fold"))
    monkeypatch.setattr(backbones, "COPIES_WEIGHTS", True)
    gc.disable()  # a file must not wait for a collection either
    try:
        loaded = load_scorer(Path("fold"), cpu)
        assert loaded and str(Path("fold").resolve()) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


def test_code_in_a_backbone_s_folder_is_not_run(copy):
    Path("copy/custom.py").write_text("open('ran', 'w')\nclass Model: ...\nclass Config: ...")
    classes = {"AutoModel": "custom.Model", "AutoConfig": "custom.Config"}
    edit("copy/config.json", lambda config: config.update(auto_map=classes))
    assert load().network.backbone.config.architectures == ["BertModel"]

    class Payload:
        def __reduce__(self):
            return open, ("ran", "w")

    Path("copy/model.safetensors").unlink()
    torch.save({"weight": Payload()}, "copy/pytorch_model.bin")
    with pytest.raises(PhraseMatchError, match="cannot be loaded"):
        load()
    assert not Path("ran").exists()


def test_embeddings_grow_for_added_tokens_and_never_shrink(copy, backbone):
    tokenizer = AutoTokenizer.from_pretrained("copy")
    tokenizer.add_tokens(["newword"])
    tokenizer.save_pretrained("copy")
    assert load().network.word_embeddings.num_embeddings == len(tokenizer)
    assert load(backbone("deberta-v3")).network.word_embeddings.num_embeddings == 600


def test_a_trained_fold_is_not_a_backbone(trained):
    with pytest.raises(PhraseMatchError, match="may have seen the rows"):
        load("models/run/fold0")


FOLD = Path("models/run/fold0")


def test_weights_are_as_readable_as_the_other_files(trained):
    assert len({file.stat().st_mode for file in FOLD.iterdir()}) == 1


def swap_a_token(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["valve"], vocabulary["pad"] = vocabulary["pad"], vocabulary["valve"]


def change_a_word_that_no_probe_reads():
    weights = load_file(FOLD / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][-1] += 1
    save_file(weights, FOLD / "model.safetensors", {"format": "pt"})


def shift_the_head():
    weights = load_file(FOLD / "head.safetensors")
    save_file({name: value + 0.1 for name, value in weights.items()}, FOLD / "head.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit(FOLD / "tokenizer.json", swap_a_token), "tokenizer.json was cut short or ed"),
        (change_a_word_that_no_probe_reads, "model.safetensors was cut short or edited"),
        (lambda: (FOLD / "head.safetensors").write_bytes(b"cut"), "cut short"),
        (lambda: (FOLD / "config.json").unlink(), "is missing"),
        (lambda: edit("models/run/run.json", lambda r: r["titles"].clear()), "was edited"),
        (lambda: (FOLD / "fold.json").write_text("{"), "damaged"),
        (lambda: edit(FOLD / "fold.json", lambda r: r.update(format=99)), "Upgrade"),
        (lambda: edit("models/run/run.json", lambda r: r.update(format=99)), "Upgrade"),
        (lambda: shutil.rmtree(FOLD), "no finished fold"),
    ],
)
def test_a_changed_model_is_refused(damage, message, trained):
    damage()
    with pytest.raises(PhraseMatchError, match=message):
        Matcher.load("run")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit(FOLD / "tokenizer.json", swap_a_token), "no longer gives"),
        (shift_the_head, "no longer gives"),
        (lambda: (FOLD / "head.safetensors").write_bytes(b"cut"), "cannot be loaded"),
    ],
)
def test_a_model_without_checksums_is_judged_by_its_probe(damage, message, trained):
    edit(FOLD / "fold.json", lambda record: [record.pop("checksum"), record.pop("files")])
    damage()
    with pytest.raises(PhraseMatchError, match=message):
        Matcher.load("run")


def test_a_model_survives_the_line_ends_of_windows(trained):
    before = Matcher.load("run").score("tap", "valve")
    for file in Path("models/run").rglob("*.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert Matcher.load("run").score("tap", "valve") == before
