import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tiny
import torch
from limiting import file_size_limit

from phrasematch import Matcher, PhraseMatchError, export, list_runs
from phrasematch.cli.main import main
from phrasematch.exporting import build, graph
from phrasematch.features.batches import arrays, pack
from phrasematch.runtime.hardware import Hardware

pytestmark = pytest.mark.slow

PAIRS = tiny.pairs(8)
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None, onnx=None, onnxscript=None)
from phrasematch.cli.main import main
for command in sys.argv[1:]:
    assert main(command.split()) == 0
"""


def reuse_graph(folder, patch):
    """Spares a test of what follows the conversion its seconds."""
    made = folder / "models/run-onnx/run/fold0/model.onnx"
    patch.setattr(build, "write_graph", lambda _, path: graph.save_graph(onnx.load(made), path))


@pytest.fixture(scope="module")
def exported_folder(trained_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    shutil.copytree(trained_folder, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["export", "run"]) == 0
        reuse_graph(folder, patch)
        assert main(["export", "run", "--int8"]) == 0
    return folder


@pytest.fixture
def exported(exported_folder):
    shutil.copytree(exported_folder, ".", dirs_exist_ok=True)


@pytest.fixture
def same_graph(exported_folder, monkeypatch):
    reuse_graph(exported_folder, monkeypatch)


def test_an_export_scores_as_its_original_does(exported):
    original, whole, rounded = (Matcher.load(name) for name in ("run", "run-onnx", "run-int8"))
    for options in ({}, {"independent": True}, {"orders": 1}):
        expected = original.predict(PAIRS, **options)
        np.testing.assert_allclose(whole.predict(PAIRS, **options), expected, atol=1e-5)
        assert 1e-5 < abs(rounded.predict(PAIRS, **options) - expected).max() < 0.05
    assert whole.predict(PAIRS[:0]).empty
    nodes = onnx.load("models/run-int8/run/fold0/model.onnx").graph.node
    assert sum(node.op_type == "MatMulInteger" for node in nodes) == 12  # six in each layer


def test_in_int8_other_anchors_and_the_threads_change_no_score(exported):
    rows = PAIRS[PAIRS.anchor == PAIRS.anchor[0]]
    alone = Matcher.load("run-int8", threads=1).predict(rows)
    assert Matcher.load("run-int8", threads=3).predict(PAIRS)[rows.index].equals(alone)


def test_a_moved_export_serves_without_torch_or_its_original(exported):
    expected = Matcher.load("run-int8").predict(PAIRS)
    shutil.move("models/run-int8", "served")
    shutil.rmtree("models")
    PAIRS.to_csv("pairs.csv", index=False)
    commands = [
        "predict served --input pairs.csv --output out.csv",
        "evaluate served --input pairs.csv",
        "rank served --anchor valve --candidates pad drill",
    ]
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *commands], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"optimistic" in done.stderr and b"Pearson" in done.stdout
    np.testing.assert_allclose(pd.read_csv("out.csv").score, expected, atol=1e-6)
    graph_bytes = Path("served/run/fold0/model.onnx").read_bytes()
    assert b"site-packages" not in graph_bytes and b"network.py" not in graph_bytes


# An export takes seconds.
OTHER_KINDS = [*((family, True) for family in tiny.FAMILIES[1:]), ("bert", False)]
OTHER_KINDS.remove(("deberta-v3", True))


@pytest.mark.parametrize(
    ("family", "extras"),
    [("deberta-v3", True), *(pytest.param(*kind, marks=pytest.mark.sweep) for kind in OTHER_KINDS)],
)
def test_each_kind_of_attention_exports_for_any_length(family, extras, scorer, grouping):
    model, _ = scorer(
        family,
        wording_clues=extras,
        attention_links=extras and family in tiny.LINKED,
        order_free=extras,
        separators=not extras,
    )
    for weight in model.network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    [group] = model.tokenizer(grouping.groups[:1])
    graph.write_graph(model, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    for alone in (False, True):
        expected = model.score([group], Hardware(torch.device("cpu")), 1, alone)
        for sequence in model.layout.for_scoring([group], 1, alone):
            batch = arrays(pack([sequence], 0), model.tokenizer.specials.padding)
            inputs = {node.name: getattr(batch.inputs, node.name) for node in session.get_inputs()}
            np.testing.assert_allclose(
                session.run(None, inputs)[0][0], expected[batch.pairs[0]], atol=1e-5
            )


def test_a_large_model_s_weights_go_in_a_file_of_their_own(trained, same_graph, monkeypatch):
    monkeypatch.setattr(graph, "LARGEST_GRAPH", 0)
    scores = Matcher.load(export("run")).predict(PAIRS)
    assert Path("models/run-onnx/run/fold0/model.onnx.data").stat().st_size
    np.testing.assert_allclose(scores, Matcher.load("run").predict(PAIRS), atol=1e-4)


@pytest.mark.sweep
def test_a_stack_exports_with_its_trees(stacked):
    name = export("stack", fold=1)
    for member in Path("models/stack/members").iterdir():
        shutil.rmtree(member / "fold0")
    expected = Matcher.load("stack").predict(PAIRS)
    np.testing.assert_allclose(Matcher.load(name).predict(PAIRS), expected, atol=1e-4)


def test_the_check_is_recorded_and_can_fail(exported, same_graph, cli, monkeypatch):
    [check] = json.loads(Path("models/run-int8/export.json").read_text())["checks"]
    assert check["rows"] == len(pd.read_csv("oof/run/fold0.csv"))
    assert 0 < abs(check["pearson_lost"]) < 0.003

    monkeypatch.setattr(build, "INT8_AIM", 0)
    monkeypatch.setattr(build, "INT8_LIMIT", 0)
    assert "Leave out --int8" in cli("export", "run", "--int8", "--name", "x", ok=False).err
    monkeypatch.setattr(build, "INT8_LIMIT", 1)
    PAIRS.to_csv("pairs.csv", index=False)
    out = cli("export", "run", "--int8", "--name", "careful", "--input", "pairs.csv").out
    assert f"on {len(PAIRS)} rows" in out
    nodes = onnx.load("models/careful/run/fold0/model.onnx").graph.node
    assert sum(node.op_type == "MatMulInteger" for node in nodes) == 10
    assert not Path("models/x").exists()


def test_a_graph_that_differs_from_its_original_is_refused(same_graph, training, cli):
    cli(*training)  # for fewer epochs than the graph's run
    assert "move by up to" in cli("export", "run", ok=False).err
    assert list_runs().name.tolist() == ["run"]


def test_nothing_is_overwritten_unasked(exported, same_graph, cli):
    assert "is kept" in cli("export", "run").out
    assert "--overwrite" in cli("export", "run", "--int8", "--name", "run-onnx", ok=False).err
    assert "not an export" in cli("export", "run", "--name", "run", "--overwrite", ok=False).err
    before = Path("models/run-onnx/export.json").read_bytes()
    with file_size_limit(100_000):
        assert "too large" in cli("export", "run", "--overwrite", ok=False).err
    assert Path("models/run-onnx/export.json").read_bytes() == before and Matcher.load("run-onnx")
    cli("export", "run", "--int8", "--name", "run-onnx", "--overwrite")
    assert list_runs().notes.tolist() == ["", "int8 export of run", "int8 export of run"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export run --fold 3", "no usable fold 3"),
        ("export run-onnx", "is an export"),
        ("stack run-onnx", "is an export"),
        ("kernel run-int8 --owner me --output bundle", "is an export"),
        ("rank run-int8 --anchor a --candidates b --device cuda", "runs on the CPU"),
    ],
)
def test_refusals(command, message, exported, cli):
    assert message in cli(*command.split(), ok=False).err


def test_a_damaged_export_is_refused(exported):
    file = Path("models/run-onnx/run/fold0/model.onnx")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(PhraseMatchError, match="cut short or edited"):
        Matcher.load("run-onnx")
    record = Path("models/run-int8/export.json")
    unchecked = {**json.loads(record.read_text()), "checksum": None}
    record.write_text(json.dumps({**unchecked, "source": "../run"}))
    with pytest.raises(PhraseMatchError, match="damaged"):
        Matcher.load("run-int8")
