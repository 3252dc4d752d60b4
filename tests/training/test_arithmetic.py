"""Schedules, losses, techniques and the step, each against its formula."""

import math
from typing import get_args

import pytest
import torch
from batching import CPU, PACKED, gradients_of, trainer_of
from scipy import stats

from phrasematch.config import Config
from phrasematch.features import layouts
from phrasematch.parts import CHOICES
from phrasematch.runtime.hardware import Hardware
from phrasematch.training.losses import Loss
from phrasematch.training.optimizers import rate_shares
from phrasematch.training.techniques import EMA, awp, fgm


def total(name, logits, labels, weights):
    return Loss(name, CPU.device)(logits, labels, weights, groups=(weights > 0).long() - 1)


def test_every_layout_has_its_entry():
    assert set(get_args(Config.model_fields["layout"].annotation)) == set(layouts.LAYOUTS)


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
    assert rate_shares(Config(schedule=name, warmup=1 / 3), 6) == pytest.approx(expected, 1e-5)
    for warmup in (0.0, 0.9):
        assert rate_shares(Config(schedule=name, warmup=warmup), 1) == [1]


def test_losses():
    scores, labels = torch.tensor([0.2, 0.5, 0.6, 0.9]), torch.tensor([0.0, 1.0, 0.5, 0.0])
    weights = torch.tensor([1.0, 1, 1, 0])  # the last slot is empty
    found = {name: total(name, scores.logit(), labels, weights).item() for name in CHOICES["loss"]}
    assert found == pytest.approx(
        {
            "mse": 0.3,
            "bce": -math.log(0.8 * 0.5 * math.sqrt(0.6 * 0.4)),
            "pearson": 3 * (1 - stats.pearsonr(scores[:3], labels[:3])[0]) + 0.3,
        },
        abs=1e-4,
    )


@pytest.mark.parametrize(
    ("logits", "labels"), [([1.0], [0.0]), ([0.0, 1.0], [1.0] * 2), ([0.0] * 2, [0.0, 1.0])]
)
def test_the_pearson_loss_is_finite_where_pearson_is_not(logits, labels):
    logits = torch.tensor(logits, requires_grad=True)
    loss = total("pearson", logits, torch.tensor(labels), torch.ones(len(labels)))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()


def test_awp_moves_matrices_uphill_and_back():
    matrix, bias = torch.tensor([[3.0, 4.0]], requires_grad=True), torch.ones(2, requires_grad=True)
    matrix.grad, bias.grad = torch.tensor([[0.0, -700.0]]), torch.ones(2)
    with awp([matrix, bias], size=0.1):
        assert matrix.tolist() == [[3.0, 3.5]] and bias.tolist() == [1, 1]
    assert matrix.tolist() == [[3.0, 4.0]]


def test_fgm_moves_each_sequence_uphill_by_its_size():
    gradient = torch.tensor([[[3.0], [4.0], [-9.0], [0.0]]])
    moved = fgm(gradient, torch.tensor([[1, 1, 2, 0]]), size=0.5)
    assert moved.flatten().tolist() == pytest.approx([0.3, 0.4, -0.5, 0])


def test_ema_warms_its_decay_up():
    weight = torch.zeros(1)
    ema = EMA({"weight": weight}, decay=0.5)
    weight += 1
    ema.update(0, 2000)
    assert ema.values["weight"].item() == pytest.approx(0.9)
    ema.update(1000, 2000)
    assert ema.values["weight"].item() == pytest.approx(0.95)


@pytest.fixture
def gradients(scorer):
    """Of one step halfway through the training, on three rows in the given batches."""

    def find(cuts=((0, 3),), step=5, **settings):
        trainer = trainer_of(*scorer(**{**PACKED, "dropout": 0, "clip": 0, **settings}), anchors=9)
        rows = trainer.objective.epochs[0][0]
        found = gradients_of(trainer, [rows[start:end] for start, end in cuts], step)
        return torch.cat([gradient.flatten() for gradient in found.values()])

    return find


@pytest.mark.parametrize(
    "settings", [{"loss": "mse"}, {"loss": "bce"}, {"awp": 0.01, "fgm": 0.01}, {"token_weight": 1}]
)
def test_accumulated_batches_give_the_gradient_of_the_whole(settings, gradients):
    torch.testing.assert_close(gradients([(0, 1), (1, 3)], **settings), gradients(**settings))


def test_each_token_of_a_target_learns_its_label_at_its_weight(scorer):
    objective = trainer_of(*scorer(**PACKED, token_weight=0.5, label_smoothing=0.2)).objective
    task, rows = objective.tasks["tokens"], objective.epochs[0][0]
    task.weights.copy_(torch.arange(len(task.weights)) % 3)
    torch.nn.init.zeros_(task.weight)
    torch.nn.init.ones_(task.bias)
    expected = 0
    for group, targets, _, _ in (sequence for row in rows for sequence in row.sequences):
        for target in targets:
            pair = group.text.first + target
            label = objective.labels[pair].item()
            loss = stats.entropy([label, 1 - label], [math.e, 1])  # the odds of a logit of 1
            expected += 0.5 * (pair % 3) * len(group.targets[target]) * loss
    batch = objective.collate(rows)
    found = task.loss(batch.batch, batch.pairs, objective.network(batch.batch), None)
    assert expected and found.item() == pytest.approx(expected, rel=1e-5)
    assert objective.labels.min().item() == pytest.approx(0.1)


def test_dropout_is_on_from_the_first_step(gradients):
    assert not gradients(step=0, dropout=0.5).allclose(gradients())


def test_awp_waits_for_its_start(gradients):
    assert gradients(step=5, awp=0.1, awp_start=0.6).equal(gradients())
    assert not gradients(step=6, awp=0.1, awp_start=0.6).allclose(gradients())


def test_awp_in_some_steps_adds_up_to_awp_in_all(gradients):
    clean, in_all = gradients(), gradients(awp=0.1)
    assert gradients(step=5, awp=0.1, awp_every=4).equal(clean)
    in_some = gradients(step=4, awp=0.1, awp_every=4)
    torch.testing.assert_close(in_some - clean, 4 * (in_all - clean))
    assert not in_all.allclose(clean)


def test_awp_in_some_steps_does_not_magnify_the_noise_of_dropout(gradients):
    slight = {"step": 4, "awp": 1e-12, "dropout": 0.5}
    torch.testing.assert_close(gradients(awp_every=4, **slight), gradients(awp_every=2, **slight))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_optimizer_sees_gradients_clipped_to_the_norm(precision, scorer):
    trainer = trainer_of(*scorer(clip=0.01), Hardware(CPU.device, precision))
    for _ in range(20):  # fp16 may skip its first steps while the scale settles
        trainer.step(trainer.objective.epochs[0][:1], 20)
        state = list(trainer.state.optimizer.state.values())
        if state and state[0]["step"] == 1:
            break
    first_moment = torch.cat([entry["exp_avg"].flatten() for entry in state])
    assert first_moment.norm().item() == pytest.approx(0.1 * 0.01, rel=1e-3)


def test_a_parameter_after_the_layers_has_the_top_layer_s_rate(scorer):
    model, config = scorer()
    model.network.backbone.extra = torch.nn.Linear(1, 1)
    objective = trainer_of(model, config).objective
    assert objective.peak_rate("backbone.extra.weight") == config.learning_rate


def test_fgm_raises_the_loss_far_more_than_noise_of_its_size(scorer):
    objective = trainer_of(*scorer(**PACKED, dropout=0, fgm=0.01)).objective
    objective.begin_step(0)
    batch = objective.collate(objective.epochs[0][0])
    clean = objective.loss(batch)
    clean.backward()
    noise = fgm(torch.randn_like(batch.perturbation), batch.batch.inputs.mask, size=0.01)
    attacked, noisy = objective.attacked(batch), batch._replace(perturbation=noise)
    assert objective.loss(attacked) - clean > 3 * abs(objective.loss(noisy) - clean)


def test_layer_drop_skips_its_share_of_the_layers(scorer):
    objective, skipped = trainer_of(*scorer(**PACKED, layer_drop=0.25)).objective, []
    for seed in range(200):
        torch.manual_seed(seed)
        objective.begin_step(0)
        skipped += [not blocks for blocks in objective.route.blocks]
    assert sum(skipped) / len(skipped) == pytest.approx(0.25, abs=0.06)
