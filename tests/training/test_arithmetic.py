"""Schedules, losses, techniques and the step, each against its formula."""

import math
from typing import get_args

import pytest
import torch
from scipy import stats

from phrasematch import PhraseMatchError
from phrasematch.config import Config
from phrasematch.hardware import Hardware
from phrasematch.model import layouts
from phrasematch.model.network import collate
from phrasematch.training.learner import Learner
from phrasematch.training.losses import LOSSES
from phrasematch.training.optimiser import parameter_groups
from phrasematch.training.schedules import SCHEDULES, rate_share
from phrasematch.training.techniques import AWP, EMA, FGM

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("setting", "table"), [("loss", LOSSES), ("schedule", SCHEDULES), ("layout", layouts.LAYOUTS)]
)
def test_every_choice_has_its_entry(setting, table):
    assert set(get_args(Config.model_fields[setting].annotation)) == set(table)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("slanted-triangular", [(1 + 31 * p) / 32 for p in (0.5, 1, 1, 0.75, 0.5, 0.25)]),
    ],
)
def test_schedules(name, expected):
    assert [rate_share(name, step, 6, 1 / 3) for step in range(6)] == pytest.approx(expected, 1e-5)
    assert rate_share(name, 0, 1, 0.0) == rate_share(name, 0, 1, 0.9) == 1


def test_losses():
    scores, labels = torch.tensor([0.2, 0.5, 0.6]), torch.tensor([0.0, 1.0, 0.5])
    found = {name: loss(scores.logit(), labels).item() for name, loss in LOSSES.items()}
    assert found == pytest.approx(
        {
            "mse": 0.3,
            "bce": -math.log(0.8 * 0.5 * math.sqrt(0.6 * 0.4)),
            "pearson": 3 * (1 - stats.pearsonr(scores, labels)[0]) + 0.3,
        },
        abs=1e-4,
    )


@pytest.mark.parametrize(
    ("logits", "labels"), [([1.0], [0.0]), ([0.0, 1.0], [1.0] * 2), ([0.0] * 2, [0.0, 1.0])]
)
def test_the_pearson_loss_is_finite_where_pearson_is_not(logits, labels):
    logits = torch.tensor(logits, requires_grad=True)
    loss = LOSSES["pearson"](logits, torch.tensor(labels))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()


def test_awp_moves_matrices_uphill_and_back():
    matrix, bias = torch.tensor([[3.0, 4.0]], requires_grad=True), torch.ones(2, requires_grad=True)
    matrix.grad, bias.grad = torch.tensor([[0.0, -700.0]]), torch.ones(2)
    with AWP({"matrix": matrix, "bias": bias}, size=0.1, start=0).attacking():
        assert matrix.tolist() == [[3.0, 3.5]] and bias.tolist() == [1, 1]
    assert matrix.tolist() == [[3.0, 4.0]]


def test_fgm_moves_each_sequence_uphill_by_its_size():
    inputs, embedded = torch.nn.Identity(), torch.zeros(3, 1, 2)
    fgm = FGM(inputs, size=0.5)
    with fgm.watching():
        (
            inputs(embedded) * torch.tensor([[[3.0, 4.0]], [[0.0, -9.0]], [[0.0, 0.0]]])
        ).sum().backward()
    with fgm.attacking():
        assert inputs(embedded).flatten().tolist() == pytest.approx([0.3, 0.4, 0, -0.5, 0, 0])
    assert inputs(embedded) is embedded


def test_ema_warms_its_decay_up():
    weight = torch.zeros(1)
    ema = EMA({"weight": weight}, decay=0.5)
    weight += 1
    ema.update(0, 2000)
    assert ema.average["weight"].item() == pytest.approx(0.9)
    ema.update(1000, 2000)
    assert ema.average["weight"].item() == pytest.approx(0.95)


@pytest.fixture
def learner(scorer, grouping):
    def make(cuts=((0, 5),), precision="fp32", **settings):
        model, config = scorer(**{"dropout": 0, **settings})
        sequences = model.layout.for_scoring(model.tokeniser(grouping.groups[:5]), orders=1)
        batches = [collate(sequences[start:end], 0, CPU) for start, end in cuts]
        labelled = [(batch, torch.tensor(batch.pairs % 5 / 4).float()) for batch in batches]
        return Learner(model.network, config, Hardware(CPU, precision)), labelled

    return make


def gradients(learner, batches, progress=0.5):
    learner.gather_gradients(batches, progress)
    return torch.cat([weight.grad.flatten() for weight in learner.weights.values()])


@pytest.mark.parametrize("settings", [{"loss": "mse"}, {"loss": "bce"}, {"awp": 0.01, "fgm": 0.01}])
def test_accumulated_batches_give_the_gradient_of_the_whole(settings, learner):
    whole = gradients(*learner(**settings))
    torch.testing.assert_close(gradients(*learner([(0, 1), (1, 5)], **settings)), whole)


def test_dropout_is_on_from_the_first_step(learner):
    assert not gradients(*learner(dropout=0.5)).allclose(gradients(*learner()))


def test_awp_waits_for_its_start(learner):
    plain = gradients(*learner())
    assert gradients(*learner(awp=0.1, awp_start=0.6), progress=0.5).equal(plain)
    assert not gradients(*learner(awp=0.1, awp_start=0.6), progress=0.6).allclose(plain)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_optimiser_sees_gradients_clipped_to_the_norm(precision, learner):
    subject, batches = learner(clip=0.01, precision=precision)
    for step in range(20):  # fp16 may skip its first steps while the scale settles
        subject.step(batches, step, 20)
        state = list(subject.optimiser.state.values())
        if state and state[0]["step"] == 1:
            break
    first_moment = torch.cat([entry["exp_avg"].flatten() for entry in state])
    assert first_moment.norm().item() == pytest.approx(0.1 * 0.01, rel=1e-3)


def test_a_loss_that_is_not_finite_stops_before_the_weights_change(learner):
    subject, [(batch, labels)] = learner()
    before = subject.network.head.linear.weight.clone()
    with pytest.raises(PhraseMatchError, match="loss is not finite at step 4"):
        subject.step([(batch, labels * math.inf)], 3, 10)
    assert subject.network.head.linear.weight.equal(before)


def test_a_parameter_after_the_layers_has_the_top_layer_s_rate(scorer):
    model, config = scorer()
    extra = model.network.backbone.extra = torch.nn.Linear(1, 1)
    groups = parameter_groups(model.network, config)
    rates = {id(weight): group["lr"] for group in groups for weight in group["params"]}
    assert rates[id(extra.weight)] == config.learning_rate
