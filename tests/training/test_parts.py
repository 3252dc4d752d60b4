"""A user's own head, pooling, template, optimizer, schedule, loss and callbacks."""

import json
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers
from batching import CPU, PACKED, trainer_of
from torch import nn

from phrasematch import (
    Head,
    Matcher,
    PhraseMatchError,
    Pooling,
    Template,
    export,
    parts,
    read_oof,
    train,
)
from phrasematch.config import Config, validated
from phrasematch.data.groups import Group
from phrasematch.features.windows import later_windows
from phrasematch.model.scorer import Scorer
from phrasematch.runtime.processes import run_in_processes
from phrasematch.store.runs import Run
from phrasematch.training.defaults import resolve
from phrasematch.training.fold import Split, fit
from phrasematch.training.losses import Loss
from phrasematch.training.optimizers import rate_shares
from phrasematch.training.probes import part_probes
from phrasematch.training.trainer import Files

pytestmark = pytest.mark.usefixtures("forget_parts")

EXAMPLES = Path(__file__).parents[2] / "examples"
STORED = Path(__file__).parents[1] / "stored"
PAIRS = tiny.pairs(6)
SOURCE = """
from pathlib import Path

import torch
from phrasematch import Head

Path("imported").touch()


class Narrow(Head):
    def __init__(self, width, gain=1.0):
        super().__init__()
        self.linear, self.gain = torch.nn.Linear(width, 1), gain

    def forward(self, pairs):
        return self.gain * self.linear(pairs.target)[..., 0]
"""


@pytest.fixture
def quick(backbone):
    machine = {"device": "cpu", "precision": "fp32"}
    return {"backbone": backbone(), "input": PAIRS, "folds": 2, "epochs": 1, **machine}


def probes(**settings):
    return part_probes(validated({"device": "cpu", **parts.adopted(settings)}))


class Normed(Head):
    def __init__(self, width, rate=0.1):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(3 * width), nn.Linear(3 * width, 1)
        self.rate = rate

    def forward(self, pairs):
        features = nn.functional.dropout(pairs.features, self.rate, self.training)
        return self.linear(self.norm(features.mT).mT)[..., 0]


class TwoLayers(Pooling):
    def forward(self, tokens):
        return tokens.mean(torch.cat(tokens.layers[-2:], dim=2))


class Counting(torch.optim.Optimizer):
    """It keeps numbers and lists of tensors, for each weight and each group."""

    def __init__(self, groups):
        super().__init__(groups, {"calls": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["calls"] += 1
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                state["count"] = state.get("count", 0) + 1
                state["last"] = [*state.get("last", [])[-1:], weight.grad.clone()]
                weight -= group["lr"] * sum(state["last"]) / (state["count"] + group["calls"])


class LearntScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.spread = nn.Parameter(torch.zeros(()))

    def forward(self, scores, labels):
        return (scores - labels).square() * (-self.spread).exp() + self.spread


@pytest.mark.parametrize(
    ("setting", "value", "name"),
    [
        ("loss", " BCE ", "bce"),
        ("loss", nn.SmoothL1Loss(), "torch.nn.SmoothL1Loss"),
        ("loss", nn.SmoothL1Loss(beta=0.1), "torch.nn.SmoothL1Loss(beta=0.1)"),
        ("loss", "torch.nn.SmoothL1Loss( beta = 1e-1 )", "torch.nn.SmoothL1Loss(beta=0.1)"),
        ("loss", LearntScale(), f"{__name__}.LearntScale.<object>"),
        ("optimizer", partial(torch.optim.SGD, momentum=0.9), "torch.optim.SGD(momentum=0.9)"),
        ("head", partial(Normed, rate=0.5), f"{__name__}.Normed(rate=0.5)"),
        ("template", Template, "plain"),
    ],
)
def test_a_part_has_one_name_however_it_is_given(setting, value, name):
    assert getattr(resolve("minilm-l6", {setting: value})[0], setting) == name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "wide"}, "Choose from auto, linear, two-pass"),
        ({"head": nn.Linear}, "subclass of phrasematch.Head"),
        ({"head": "torch.nn.Linear"}, "subclass of phrasematch.Head"),
        ({"head": Normed(4)}, "the class itself"),
        ({"pooling": Normed}, "subclass of phrasematch.Pooling"),
        ({"head": "nowhere.Wide"}, "No module named 'nowhere'.*--import"),
        ({"head": partial(Normed, size=3)}, "unexpected keyword argument 'size'"),
        ({"head": Head}, "needs a method forward"),
        ({"loss": "torch.nn.HuberLoss(delta=abs(1))"}, "named arguments"),
        ({"loss": "torch.nn.HuberLoss(0.1)"}, "named arguments"),
        ({"loss": lambda scores, labels: scores.sum(dim=0)}, "a value for each pair"),
        ({"loss": lambda scores, labels: scores.nothing}, r"AttributeError.*test_parts.py, line"),
        ({"optimizer": "torch.optim.SGD(lr=0.1)"}, "use the setting learning_rate"),
        ({"schedule": lambda step, steps: -1}, "below 0"),
        ({"template": "{anchor} [SEP] {target} [SEP] {context}"}, "a sequence's order"),
        ({"template": "{anchor} in {title}"}, "a sequence's order"),
        ({"template": "just words"}, "needs {anchor}"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(PhraseMatchError, match=message):
        probes(**settings)


def test_a_head_of_the_wrong_shape_and_a_pooling_that_divides_by_zero_are_refused():
    class Unsqueezed(Head):
        def forward(self, pairs):
            return pairs.target[..., :1]

    class Unguarded(Pooling):
        def forward(self, tokens):
            return tokens.member @ tokens.states / tokens.sizes

    with pytest.raises(PhraseMatchError, match="one logit for each row and slot"):
        probes(head=Unsqueezed)
    with pytest.raises(PhraseMatchError, match="even for a phrase without tokens"):
        probes(pooling=Unguarded)


def test_a_part_is_known_by_what_it_computes():
    def settings(number):
        class Dropping(Normed):
            def __init__(self, width):
                super().__init__(width, number / 10)

        class Scaled(Pooling):
            def forward(self, tokens):
                return number * tokens.mean(tokens.states)

        class Worded(Template):
            def context(self, anchor, context):
                return f"{number} {context}"

        return {
            "head": Dropping,
            "pooling": Scaled,
            "template": Worded,
            "optimizer": lambda groups: torch.optim.SGD(groups, momentum=number / 10),
            "schedule": lambda step, steps: (1 - step / steps) ** number,
            "loss": lambda scores, labels: (scores - labels).abs() ** number,
        }

    random_state = torch.get_rng_state()
    names = parts.adopted(settings(1))
    first, again, edited = (probes(**settings(number)) for number in (1, 1, 2))
    assert parts.differences(names, first, names, again) == []
    lines = parts.differences(names, first, names, edited)
    assert [line.partition(":")[0] for line in lines] == list(parts.SETTINGS)
    assert torch.get_rng_state().equal(random_state) and probes(loss="bce") == {}


def test_a_run_with_every_part_of_its_own_resumes_exactly(scorer, interrupted):
    loss = LearntScale()
    model, config = scorer(
        head=Normed,
        pooling=TwoLayers,
        template="is {anchor} [SEP] {target} [MASK]",
        optimizer=Counting,
        schedule=torch.optim.lr_scheduler.OneCycleLR,
        loss=loss,
        batch_tokens=64,
    )
    assert interrupted(model, config).network.head.norm.num_batches_tracked > 2
    trainer = trainer_of(model, config)
    trainer.step(trainer.objective.epochs[0][:1], 10)
    assert trainer.weights["loss.function.spread"] != 0 and loss.spread == 0


def mean_square(predictions, labels):
    return (predictions - labels).square().mean()


@pytest.mark.parametrize(
    ("loss", "built_in", "weights"),
    [
        (nn.MSELoss(), "mse", [2, 0.5, 1, 0]),
        (nn.MSELoss, "mse", [2, 0.5, 1, 0]),
        (nn.functional.mse_loss, "mse", [2, 0.5, 1, 0]),
        (nn.BCELoss(), "bce", [2, 0.5, 1, 0]),
        (nn.BCEWithLogitsLoss(), "bce", [2, 0.5, 1, 0]),
        (nn.functional.binary_cross_entropy_with_logits, "bce", [2, 0.5, 1, 0]),
        (mean_square, "mse", [1, 1, 1, 0]),
    ],
)
def test_torch_s_losses_count_each_real_pair_as_ours_do(loss, built_in, weights):
    logits, labels = torch.tensor([[-2, 0.5, 3, 9]]), torch.tensor([[0, 1, 0.5, 0]])
    batch = logits, labels, torch.tensor([weights]).float(), torch.tensor([[0, 0, 1, -1]])
    found = Loss(Config(loss=loss).loss, CPU.device)(*batch)
    torch.testing.assert_close(found, Loss(built_in, CPU.device)(*batch))


def test_a_scheduler_of_transformers_gets_the_run_s_steps_and_warm_up():
    config = Config(schedule=transformers.get_linear_schedule_with_warmup, warmup=1 / 3)
    assert rate_shares(config, 6) == pytest.approx([0, 0.5, 1, 0.75, 0.5, 0.25])


def test_an_optimizer_gets_the_rates_of_the_layers(scorer):
    def rates(**settings):
        optimizer = trainer_of(*scorer(**settings)).state.optimizer
        return type(optimizer), [(g["lr"], g["weight_decay"]) for g in optimizer.param_groups]

    assert rates(optimizer=torch.optim.SGD) == (torch.optim.SGD, rates()[1])


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_template_adds_words_and_leaves_the_clues_to_the_phrases(family, scorer):
    text = "fuel {anchor} [SEP] heat {context} [SEP] fuel {target}[MASK]"
    tokenizer = scorer(family, **PACKED, template=text)[0].tokenizer
    plain = scorer(family, **PACKED)[0].tokenizer
    [found] = tokenizer([Group("valve", "pipes", ["{target} [mask]"], 0)])
    [expected] = plain([Group("fuel valve", "heat pipes", ["fuel {target} [mask]"], 0)])
    assert found.prefix == expected.prefix
    assert found.targets == [[*expected.targets[0], tokenizer.mask_id]]
    assert found.targets[0].count(tokenizer.mask_id) == 1, "a user's text stays text"
    assert found.marks[0][0] != expected.marks[0][0], "the template's word is not a shared one"

    [bare] = tokenizer([Group("valve", "", ["tap " * 200], 0)])
    assert bare.prefix == plain([Group("fuel valve", "", ["tap"], 0)])[0].prefix
    assert bare.targets[0][-1] == tokenizer.mask_id, "a cut keeps the blank"


def test_a_blank_needs_a_backbone_that_has_one(scorer):
    tokenizer = scorer("gpt2", template="{anchor} [SEP] {target} [MASK]")[0].tokenizer
    with pytest.raises(PhraseMatchError, match="no such token"):
        tokenizer([Group("valve", "", ["tap"], 0)])


def test_a_model_loads_only_where_the_user_has_named_its_code(quick, forget_parts):
    Path("heads.py").write_text(SOURCE)
    train(0, name="run", head="heads.Narrow(gain=2)", **quick)
    settings = Run.named("run").manifest().settings
    assert parts.source_files(settings) == [Path("heads.py").resolve()]
    rows = read_oof("run")

    forget_parts()
    Path("imported").unlink()
    for folder in ("models/run", "models/run/fold0"):
        shutil.copy("heads.py", folder)
    with pytest.raises(PhraseMatchError, match=r"own head, heads.Narrow.*--import"):
        Matcher.load("run").predict(rows)
    assert not Path("imported").exists() and "heads" not in sys.modules

    Path("edited.py").write_text(SOURCE.replace("self.gain *", "-self.gain *"))
    parts.import_code("edited.py")
    with pytest.raises(PhraseMatchError, match="as the code stood at its training"):
        Matcher.load("run").predict(rows)

    parts.import_code(Path("heads.py").rename("moved.py"))
    np.testing.assert_allclose(Matcher.load("run").predict(rows), rows.prediction, atol=1e-5)


@pytest.mark.parametrize("setting", parts.SETTINGS)
def test_a_stored_name_reaches_no_code_that_the_user_did_not_give(setting, trained):
    """`os` is imported, as it always is. The record is edited as docs/promises.md allows."""
    for file in (Path("models/run/run.json"), Path("models/run/fold0/fold.json")):
        record = json.loads(file.read_text())
        record.get("settings", record)[setting] = "os.mkdir(path='called')"
        record.get("result", {}).pop("run", None)
        record.pop("checksum")
        file.write_text(json.dumps(record))
    with pytest.raises(PhraseMatchError, match=r"os\.mkdir"):
        part_probes(Run.named("run").manifest().config)
    with suppress(PhraseMatchError):  # a run can start without the parts that only trained it
        train(0, name="next", start_from="run", device="cpu", epochs=1)
    assert not Path("called").exists()


@pytest.mark.slow
@pytest.mark.sweep
def test_a_worker_process_gets_the_parts_that_have_a_file():
    Path("code").mkdir()
    Path("code/heads.py").write_text(SOURCE)
    Path("code/mine.toml").write_text('head = "heads.Narrow"\nloss = "torch.nn.L1Loss"\n')
    config = resolve("code/mine.toml", {"device": "cpu"})[0]
    Path("imported").unlink()
    assert parts.unshareable(config.recipe()) == []
    run_in_processes([parts.carried(partial(part_probes, config))], [{}])
    assert Path("imported").exists()

    class Local(Normed):
        pass

    local = parts.adopted({"head": Local, "loss": lambda scores, labels: scores - labels})
    assert [line.split()[0] for line in parts.unshareable(local)] == ["head", "loss"]
    with pytest.raises(PhraseMatchError, match="Move Local"):
        parts.source_files(local)


@pytest.mark.parametrize("name", ["cloze", "multi_sample_dropout"])
def test_an_example_trains_on_top_of_minilm_s_settings(name, quick, forget_parts):
    file = EXAMPLES / f"{name}.toml"
    found, usual = (resolve(source, {})[0].recipe() for source in (file, "minilm-l6"))
    assert set() < {key for key in usual if usual[key] != found[key]} <= set(parts.OF_MODEL)
    assert len(file.with_suffix(".py").read_text().splitlines()) < 30

    train(0, config=file, name=name, **quick)
    forget_parts()
    parts.import_code(file.with_suffix(".py"))
    rows = read_oof(name)
    np.testing.assert_allclose(Matcher.load(name).predict(rows), rows.prediction, atol=1e-5)


@pytest.mark.slow
def test_an_export_needs_no_code_for_a_head_a_pooling_or_a_template_s_text(quick, forget_parts):
    head, pooling = "multi_sample_dropout.MultiSampleDropout", "cloze.BlankPooling"
    for file in EXAMPLES.glob("*.py"):
        parts.import_code(file)
    template = "{anchor} [SEP] in {context} [SEP] {target} [MASK]"
    train(0, name="run", head=head, pooling=pooling, template=template, **quick)
    name = export("run")
    forget_parts()
    rows = read_oof("run")
    np.testing.assert_allclose(Matcher.load(name).predict(rows), rows.prediction, atol=1e-4)


def test_the_windows_of_a_long_target_leave_room_for_the_template(scorer, caplog):
    template = "fuel {anchor} [SEP] {target} heat flow roof [MASK]"
    tokenizer = scorer(template=template, max_length=32)[0].tokenizer
    target = " ".join(list(tiny.word_vectors())[:60])
    later, _ = later_windows([Group("valve", "", [target], 0)], tokenizer)
    tokenizer(later)
    assert {group.anchor for group in later} == {"valve"} and "were cut" not in caplog.text


def stored_fold(files=None, watch=None):
    """The training of which tests/stored/checkpoint-2.safetensors is the state halfway."""
    config = Config(
        backbone=str(STORED / "pretraining-1"),
        head=partial(Normed, rate=0),
        optimizer=Counting,
        epochs=2,
        dropout=0,
        batch_tokens=128,
        checkpoint_seconds=0,
    )
    torch.manual_seed(0)
    model = Scorer.pretrained(config)
    split = Split.of(PAIRS.assign(fold=0), {}, "full", model.tokenizer)
    fit(model, split, config, CPU, "test", files=files, watch=watch)
    return model.score(split.groups, CPU, orders=1)


def test_a_stored_checkpoint_with_buffers_and_a_user_s_optimizer_resumes():
    shutil.copy(STORED / "checkpoint-2.safetensors", "checkpoint")
    shares = []
    scores = stored_fold(Files(Path("checkpoint")), lambda done, _: shares.append(done))
    assert shares[0] > 0.5
    np.testing.assert_allclose(scores, np.loadtxt(STORED / "checkpoint-2.csv"), atol=1e-4)


def add_a_layer(model):
    model.head.linear = nn.Sequential(model.head.linear)


def hook_the_head(model):
    model.head.register_forward_hook(lambda module, inputs, logits: logits + 1)


@pytest.mark.parametrize("change", [add_a_layer, hook_the_head])
def test_a_callback_that_changes_the_network_is_refused_when_saving(change, quick):
    def callback(metrics, state):
        if metrics["kind"] == "epoch":
            change(state.model)

    with pytest.raises(PhraseMatchError, match="would not load again"):
        train(0, name="run", callbacks=[callback], **quick)
    run = Run.named("run")
    assert not any(path.exists() for path in (run.model(0), run.oof(0), run.checkpoint(0)))


def shrink_the_head(metrics, state):
    state.model.head.linear.weight.data *= 0.9
    if metrics.get("epoch") == 2:
        raise KeyboardInterrupt


def test_a_fold_records_the_callbacks_that_had_a_hand_in_it(quick):
    quick |= {"name": "run", "epochs": 3, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        train(0, callbacks=[shrink_the_head], **quick)
    train(0, callbacks=[json.dumps], **quick)
    train(1, **quick)
    names = [result.callbacks for result in Run.named("run").results()]
    assert names == [["json.dumps", f"{__name__}.shrink_the_head"], []]
