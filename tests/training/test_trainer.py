"""The step does not wait for the device, and its layer compiles once."""

import math
import os
import shutil
from pathlib import Path

import pytest
import torch
from batching import CPU, PACKED, gradients_of, trainer_of
from tiny import sweep
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode

from phrasematch import PhraseMatchError
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.trainer import STEPS_BETWEEN_CHECKS, Files

EVERYTHING = {
    **PACKED,
    **{"awp": 0.01, "awp_start": 0, "fgm": 0.1, "ema": 0.9, "loss": "pearson", "layer_drop": 0.2},
    **{"rating_weight": 0.1, "mlm_weight": 0.1, "layer_mix": True, "pooling": "joined"},
    "token_weight": 1,
}
CUDA = torch.device("cuda")


class Waits(TorchDispatchMode):
    """Notes each operation whose result a host needs, or whose shape depends on the data."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, _, args=(), named=None):
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                *operation.tags
            }
        if waits:
            self.found.add(str(operation))
        return operation(*args, **named or {})


@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
def test_a_step_reads_no_value_back(family, scorer):
    trainer = trainer_of(*scorer(family, **EVERYTHING))
    with Waits() as waits:
        trainer.step(trainer.objective.epochs[0][:1], 9)
        assert not waits.found
        trainer.unchecked[0][0].item()
    assert waits.found


def test_a_loss_that_is_not_finite_is_found_in_a_few_steps_and_never_saved(scorer):
    trainer = trainer_of(*scorer(**PACKED, batch_tokens=16, checkpoint_seconds=1e9), anchors=20)
    assert len(trainer.objective.epochs[0]) > STEPS_BETWEEN_CHECKS

    def spoil(*_):
        if trainer.state.step == 3:
            trainer.objective.labels.fill_(math.nan)

    with pytest.raises(PhraseMatchError, match="loss is not finite at step 4"):
        trainer.fit("test", Files(Path("checkpoint")), watch=spoil)
    assert trainer.state.step == STEPS_BETWEEN_CHECKS and not Path("checkpoint").exists()


def test_an_undefined_pearson_is_never_the_best_epoch(scorer):
    found = iter([None, -0.5, None])
    assert trainer_of(*scorer(keep="best", epochs=3)).fit("test", validate=found.__next__) == 2


def graphs_in_a_run(trainer):
    counters.clear()
    trainer.fit("test")
    assert not counters["graph_break"] and trainer.state.step > 4
    return counters["stats"]["unique_graphs"]


@pytest.mark.slow
@pytest.mark.parametrize("family", sweep(["bert", "deberta-v3"], "deberta-v3"))
def test_the_layer_is_one_graph_for_a_whole_run(family, scorer, monkeypatch):
    """Tracing decides both, so the slow writing of kernels is left out."""

    def traced(function, compile=torch.compile, **options):
        assert options["fullgraph"]
        return compile(function, **options, backend="aot_eager")

    monkeypatch.setattr(torch, "compile", traced)
    settings = {**EVERYTHING, "batch_tokens": 128, "epochs": 3}
    assert graphs_in_a_run(trainer_of(*scorer(family, **settings, compile=True), anchors=9)) == 1


@pytest.mark.slow
@pytest.mark.sweep
def test_compiled_kernels_give_the_plain_gradients(scorer, needs, caplog):
    needs(shutil.which("g++") or shutil.which("clang++"), "a C++ compiler")
    plain, compiled = (trainer_of(*scorer(**PACKED, dropout=0, compile=c)) for c in (False, True))
    batches = plain.objective.epochs[0][:1]
    counters.clear()
    torch.testing.assert_close(gradients_of(compiled, batches), gradients_of(plain, batches))
    assert counters["stats"]["unique_graphs"] == 1 and "cannot be compiled" not in caplog.text


@pytest.mark.slow
@pytest.mark.sweep
def test_without_a_compiler_training_goes_on(spawn, training, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.fspath(Path("cache").absolute()))
    process = spawn(*training, "--compile")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0 and output.count("cannot be compiled") == 1, output
    assert "Traceback" not in output and Path("oof/run/fold0.csv").exists()


@pytest.mark.slow
def test_compiling_what_has_no_fixed_shape_says_so(cli, training, backbone):
    flags = ["--backbone", backbone("gpt2"), "--compile", "--epochs", 1]
    assert "needs batches of one shape" in cli(*training, *flags).err


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_gpu_is_never_waited_for(precision, scorer):
    trainer = trainer_of(*scorer("deberta-v3", **EVERYTHING), Hardware(CUDA, precision))
    trainer.step(batches := trainer.objective.epochs[0][:1], 9)  # the optimizer's state is made
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.step(batches, 9)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    trainer.check()
    assert trainer.state.history[-1]["loss"] > 0


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
def test_cuda_graphs_give_the_cpu_s_gradients_over_several_passes(family, scorer, caplog):
    settings = {**PACKED, "dropout": 0, "awp": 0.01, "awp_start": 0, "batch_tokens": 64}
    settings |= {"learning_rate": 1e-9, "head_learning_rate": 1e-9}
    plain = trainer_of(*scorer(family, **settings), CPU)
    graphed = trainer_of(*scorer(family, **settings, compile=True), Hardware(CUDA))
    for epoch in plain.objective.epochs[:3]:
        actual, expected = gradients_of(graphed, epoch[:2]), gradients_of(plain, epoch[:2])
        torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-3, atol=1e-4)
    assert graphed.run_pass.graph and "cannot be compiled" not in caplog.text


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_graph_s_dropout_follows_the_step_alone(precision, scorer):
    """So a resumed run, which records its graph at another step, draws the same."""
    settings = {**PACKED, "mlm_weight": 0.1, "learning_rate": 1e-12, "head_learning_rate": 1e-12}
    losses = {}
    for first in (0, 2):
        trainer = trainer_of(
            *scorer("deberta-v3", **settings, compile=True), Hardware(CUDA, precision)
        )
        trainer.state.step = first
        while trainer.state.step < 4:
            trainer.step(trainer.objective.epochs[0][:1], 9)
        trainer.check()
        losses[first] = [entry["loss"] for entry in trainer.state.history]
    assert trainer.run_pass.graph and len(set(losses[0])) == 4
    assert losses[2] == pytest.approx(losses[0][2:], rel=1e-5)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_links_learn_on_a_gpu_above_frozen_layers(family, cli, training, backbone):
    frozen = ["--freeze-layers", 1, "--no-overlap-marks", "--no-wording-clues"]
    cli(
        *training,
        "--backbone",
        backbone(family),
        *frozen,
        "--device",
        "cuda",
        "--precision",
        "auto",
    )
    assert Path("oof/run/fold0.csv").exists()
