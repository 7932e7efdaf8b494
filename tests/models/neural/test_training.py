import os
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch

import trafficfsl
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.methods.neural import encoders, stages, training
from trafficfsl.models.methods.neural import learner as neural_learner
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.methods.neural.stages import TRAINING_QUERIES, episode_rows
from trafficfsl.models.methods.registry import new_learner, options_for
from trafficfsl.table.settings import Settings


@pytest.fixture
def steps(monkeypatch):
    """The learning rates at each step of a stage."""
    rates = []
    real_step = training.lower

    def step(loss, optimiser):
        rates.append([group["lr"] for group in optimiser.param_groups])
        real_step(loss, optimiser)

    monkeypatch.setattr(training, "lower", step)
    monkeypatch.setattr(stages, "EPISODES_AN_EPOCH", 2)
    return rates


def train(sample, method, **options):
    learner = new_learner(method, options_for(method, options), Settings())
    _, examples = examples_of(sample, learner.reader)
    learner.train(examples, np.zeros(len(examples), bool))


@pytest.mark.parametrize(("given", "used"), [(None, 1e-3), (2e-5, 2e-5), (5e-3, 5e-3)])
def test_only_the_papers_rate_is_raised_for_a_short_schedule(sample, steps, given, used):
    train(sample, "protonet", epochs=1, learning_rate=given)
    assert steps == [[used]] * 2


def test_the_batch_size_sets_the_steps_of_an_epoch(sample, steps):
    train(sample, "supcon-finetune", epochs=1, batch_size=20, views="flow")
    assert len(steps) == len(sample) // 20 > training.LEAST_STEPS


def test_cl_metaflows_episodes_train_the_views_lengths_and_barely_the_layers(sample, steps):
    train(sample, "cl-metaflow", epochs=1, batch_size=16, views="flow")
    assert steps[0] == [3e-4, 0.02]
    assert steps[-1] == pytest.approx([1e-5, 0.02])


@pytest.mark.parametrize(
    ("method", "option", "message"),
    [
        ("baseline", {"learning_rate": 0}, "above 0"),
        ("baseline", {"learning_rate": float("nan")}, "above 0"),
        ("baseline", {"learning_rate": "fast"}, "must be a number"),
        ("baseline", {"batch_size": 1}, "from 2"),
        ("protonet", {"view_encoder": "wave"}, "waves"),
        ("protonet", {"batch_size": 64}, "no option"),  # its episodes have no batches
        ("input-nn", {"learning_rate": 0.1}, "no option"),
    ],
)
def test_a_bad_or_idle_option_is_refused(sample, method, option, message):
    with pytest.raises(trafficfsl.UsageError, match=message):
        trafficfsl.fit(sample, method, **option)


@pytest.mark.parametrize("method", ["cl-metaflow", "baseline-nn", "monolithic"])
def test_a_network_names_known_flows_and_not_unknown_ones_without_a_background(
    sample, steps, method
):
    is_known = pl.col("label").is_in(["https", "redis", "postgresql", "quic"])
    model = trafficfsl.fit(sample.filter(is_known, pl.col("number") <= 2), method, epochs=1)
    named = model.predict(sample.filter(pl.col("number") > 2))
    known = named.filter(is_known)
    assert known["prediction"].eq_missing(known["label"]).mean() > 0.6
    assert named.filter(~is_known)["prediction"].is_not_null().mean() <= 0.03


@pytest.mark.parametrize(("method", "fitted"), [("protonet", 100), ("input-nn", 320)])
def test_very_many_flows_are_sampled_for_a_head_that_can_spare_them(
    sample, monkeypatch, method, fitted
):
    learner = new_learner(method, options_for(method, {}), Settings())
    _, examples = examples_of(sample, learner.reader)
    whole = learner.embed(examples.flows)
    monkeypatch.setattr(encoders, "SCALED_AT_ONCE", 7)
    np.testing.assert_array_equal(learner.embed(examples.flows), whole)

    monkeypatch.setattr(neural_learner, "MOST_FITTED", 100)
    monkeypatch.setattr(neural_learner, "ENOUGH_A_CLASS", 5)
    monkeypatch.setattr(learner.head, "fit", lambda _, labels, ways: {"labels": labels})
    assert np.bincount(learner.fit_head(examples)["labels"]).tolist() == [fitted // 10] * 10


class Slope(training.Objective):
    """Training moves one number up by the rate a step. Held-out rows like it best at 2."""

    paper_rate = 1.0

    def __init__(self, **schedule):
        super().__init__()
        vars(self).update(schedule)
        self.value = torch.nn.Parameter(torch.zeros(()))

    def batches(self, rows, random):
        yield rows

    def loss(self, batch):
        return -self.value if self.training else (self.value - 2).abs()


def test_training_stops_early_and_keeps_the_best_epoch(steps):
    slope = Slope()
    training.run(slope, np.arange(100) < 50, NeuralOptions())
    assert len(steps) == 2 + training.PATIENCE
    assert slope.value.item() == pytest.approx(2)


@pytest.mark.parametrize(("epochs", "taken"), [(None, 2), (4, 4)])
def test_enough_steps_end_only_the_default_schedule(steps, epochs, taken):
    training.run(Slope(enough_steps=2), np.zeros(9, bool), NeuralOptions(epochs=epochs))
    assert len(steps) == taken


def test_the_rate_halves_on_schedule(steps):
    training.run(Slope(halving=2), np.zeros(9, bool), NeuralOptions(epochs=5))
    assert steps == [[1], [1], [0.5], [0.5], [0.25]]


@pytest.mark.parametrize("count", [2, 7, 100])
def test_no_flow_is_both_support_and_query_of_a_training_episode(count):
    rows = episode_rows(np.arange(count), 5, np.random.default_rng(0))
    assert len(rows) == 5 + TRAINING_QUERIES
    assert not {*rows[:5]} & {*rows[5:]}
    assert len({*rows}) == min(count, len(rows))


@pytest.mark.parametrize("method", ["cl-metaflow", "monolithic"])
def test_a_model_from_a_gpu_is_unpickled_on_a_machine_without_one(sample, steps, method):
    few = sample.filter(pl.col("label").is_in(["ssh", "git"]), pl.col("number") == 1)
    model = trafficfsl.fit(few, method, epochs=1, batch_size=8)
    learner = model.state.learner
    learner.options = options_for(method, vars(learner.options) | {"device": "cuda"})
    learner.device = torch.device("cuda")
    sent = pickle.dumps(model)
    assert b"cuda" not in sent
    assert b"torch._utils" not in sent  # no tensor, which would be rebuilt on its device
    learner.device = torch.device("cpu")
    assert pickle.loads(sent).predict(few).equals(model.predict(few))


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "10000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "passive"}, "None")],
)
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen(given, spins):
    program = (
        "import os, sys\n"
        "sys.modules['torch'] = None\n"  # so that the variable must be set before its import
        "try: import trafficfsl.models.methods.neural\n"
        "except ImportError: print(os.environ.get('GOMP_SPINCOUNT'))"
    )
    others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    shown = subprocess.check_output([sys.executable, "-c", program], env=others | given, text=True)
    assert shown.strip() == spins
