import copy

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import trafficfsl
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.methods import neural
from trafficfsl.models.methods.neural import stages
from trafficfsl.models.methods.registry import new_learner, options_for
from trafficfsl.table.settings import Settings

LABELS = torch.arange(3).repeat_interleave(4)


def encoder_of(method, settings=None, **options):
    return new_learner(method, options_for(method, options), settings or Settings()).encoder


def episodes(*shape):
    values = torch.randn(2, 17, *shape, generator=torch.Generator().manual_seed(0))
    return values[:, :12], values[:, 12:]


def scores_of(head, support, queries):
    with torch.no_grad():
        return head.score(head.fit(support, LABELS, 3), queries, 3)


def by_class(values, combine):
    return torch.stack([combine(values[way == LABELS]) for way in range(3)])


def cosine(a, b):
    return functional.cosine_similarity(a, b, dim=-1)


def pair_network(head, query, support):
    weight = torch.cat([head.of_query.weight, head.of_prototype.weight], dim=1)
    return head.out((weight @ torch.cat([query, support.mean(0)]) + head.of_query.bias).relu())[0]


@pytest.mark.parametrize(
    ("kind", "plainly"),
    [
        (neural.Prototypes, lambda _, query, own: -(query - own.mean(0)).square().sum()),
        (neural.CosinePrototypes, lambda _, query, own: 10 * cosine(query, own.mean(0))),
        (neural.NearestNeighbour, lambda _, query, own: cosine(query, own).max()),
        (neural.NearestByL1, lambda _, query, own: -(query - own).abs().sum(1).min().log1p()),
        (neural.Adapter, pair_network),
        (neural.Relation, pair_network),
    ],
)
def test_a_comparing_head_agrees_with_a_plain_loop(kind, plainly):
    head = kind(encoder_of("baseline"))
    support, queries = episodes(200)
    expected = [
        [[plainly(head, query, own[way == LABELS]).item() for way in range(3)] for query in asked]
        for own, asked in zip(support, queries)
    ]
    np.testing.assert_allclose(scores_of(head, support, queries), expected, rtol=1e-3, atol=1e-4)


def test_relationnet_learns_by_squared_error():
    loss = neural.Relation(encoder_of("baseline")).loss(
        torch.tensor([[0.0, 99.0]]), torch.tensor([0])
    )
    assert loss.item() == pytest.approx((0.25 + 1) / 2)


def test_logistic_regression_agrees_with_scikit_learn():
    support, queries = episodes(6)
    found = scores_of(neural.LogisticRegression(None), support, queries).softmax(2)
    for own, asked, probabilities in zip(support, queries, found):
        expected = LogisticRegression(tol=1e-8).fit(functional.normalize(own), LABELS)
        np.testing.assert_allclose(
            probabilities, expected.predict_proba(functional.normalize(asked)), atol=2e-3
        )


@pytest.mark.parametrize(
    "kind",
    [neural.Linear, neural.BatchedLinear, neural.ClassEmbeddings, neural.BatchedClassEmbeddings],
)
def test_a_trained_head_agrees_with_training_each_episode_alone(kind):
    head = kind(encoder_of("baseline"))
    support, queries = episodes(6)
    by_cosine = issubclass(kind, neural.ClassEmbeddings)
    for own, asked, found in zip(support, queries, scores_of(head, support, queries)):
        start = functional.normalize(by_class(own, lambda rows: rows.mean(0))) * by_cosine
        weight = start.requires_grad_()
        bias = torch.zeros(3, requires_grad=True)
        log_norms = torch.zeros(3, requires_grad=True)

        def logits(rows, weight=weight, bias=bias, log_norms=log_norms):
            if by_cosine:
                return 2 * log_norms.exp() * cosine(rows[:, None], weight)
            return rows @ weight.T + bias

        groups = [{"params": [weight, bias]}, {"params": [log_norms], "lr": 0.02}]
        optimiser = torch.optim.Adam(groups, head.rate)
        for _ in range(head.least_steps):
            optimiser.zero_grad()
            functional.cross_entropy(logits(own), LABELS, reduction="sum").backward()
            optimiser.step()
        np.testing.assert_allclose(found, logits(asked).detach(), atol=0.1)


def test_maml_agrees_with_plain_descent_and_is_of_second_order():
    encoder = encoder_of("maml", views="flow")
    support, queries = episodes(1, 32)
    head = neural.MamlHead(encoder)
    network = torch.nn.Sequential(copy.deepcopy(encoder), torch.nn.Linear(256, 3))
    network[1].load_state_dict({"weight": head.start.repeat(3, 1), "bias": torch.zeros(3)})
    optimiser = torch.optim.SGD(network.parameters(), 0.01)
    for _ in range(5):
        optimiser.zero_grad()
        functional.cross_entropy(network(support[1]), LABELS).backward()
        optimiser.step()
    np.testing.assert_allclose(
        scores_of(head, support, queries)[1], network(queries[1]).detach(), atol=1e-4
    )

    def outer_loss():
        state = head.fit(support[:1].double(), LABELS, 3)
        return head.score(state, queries[:1].double(), 3)[0].log_softmax(1)[:, 0].sum()

    head.double()
    encoder.double()
    bias = encoder.branches.second_bias
    before = outer_loss()
    slope = torch.autograd.grad(before, bias)[0].sum().item()
    with torch.no_grad():
        bias += 1e-6
    assert slope == pytest.approx((outer_loss() - before).item() / 1e-6, rel=1e-3)


@pytest.mark.parametrize(
    "method", ["ae-protonet", "simclr-protonet", "t-sanitation", "meta-baseline"]
)
def test_each_first_stage_agrees_with_a_plain_computation(method, monkeypatch):
    learner = new_learner(method, options_for(method, {}), Settings())
    inputs = episodes(4, 32)[0][0]
    stage = learner.stages[0]
    objective = stage(stages.TrainingContext(learner.encoder, None, inputs, LABELS, 3))
    copies = torch.cat([inputs, inputs * 0.9])
    masked = torch.arange(24 * 128).view(24, 4, 32) % 3 == 0
    monkeypatch.setattr(objective, "embed", learner.encoder.forward)
    monkeypatch.setattr(learner.encoder, "augmented", lambda _: copies)
    monkeypatch.setattr(torch, "rand_like", lambda _: (~masked).float())

    def twins_together(embedded):
        unit = functional.normalize(objective.projection(embedded[None])[0])
        return functional.cross_entropy(
            unit @ unit.T / 0.07 - 1e9 * torch.eye(24), torch.arange(24).roll(12)
        )

    if method == "ae-protonet":
        expected = (objective.decoder(learner.encoder(inputs)) - inputs.flatten(1)).square().mean()
    elif method == "simclr-protonet":
        expected = twins_together(learner.encoder(copies))
    elif method == "t-sanitation":
        doubled = inputs.repeat(2, 1, 1)
        embedded = learner.encoder(doubled.masked_fill(masked, 0))
        errors = objective.decoder(embedded)[masked.flatten(1)] - doubled[masked]
        expected = errors.square().mean() + twins_together(embedded)
    else:
        expected = (
            -objective.classifier(learner.encoder(inputs)).log_softmax(1)[range(12), LABELS].mean()
        )
    assert objective.loss(torch.arange(12)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_forest_agrees_with_scikit_learn(sample):
    model = trafficfsl.fit(sample, "random-forest", max_depth=3)
    learner = model.state.learner
    inputs = model.embed(sample)
    _, examples = examples_of(sample, learner.reader)
    expected = RandomForestClassifier(100, max_depth=3, random_state=0).fit(inputs, examples.labels)
    found = learner.score(learner.fit_head(examples), examples.flows, 10).logits
    np.testing.assert_allclose(np.exp(found) - 0.01, expected.predict_proba(inputs), atol=1e-5)


def test_input_nn_clips_as_published(sample):
    lists = {"sizes": [70_000, 20], "directions": [1, -1], "gaps": [0.02, 5.0]}
    flow = sample[0].with_columns(**{name: pl.lit(values) for name, values in lists.items()})
    vector = trafficfsl.fit(sample, "input-nn").embed(flow).reshape(3, 10)
    np.testing.assert_allclose(vector[:, :3], [[1500, 20, 0], [1, -1, 0], [2, 100, 0]])


def test_the_cosine_head_separates_classes_that_lie_at_a_small_angle():
    """Without a learned norm its softmax stays flat, and it is no better than class means."""
    noise = torch.randn(1, 400, 3, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(2).repeat(200)
    vectors = noise * torch.tensor([0.0, 0.5, 0.5]) + torch.tensor([3.0, 0.0, 0.0])
    vectors[..., 2] = vectors[..., 1] + 0.05 * noise[..., 2] + 0.4 * labels
    head = neural.ClassEmbeddings(None)
    scores = head.score(head.fit(vectors, labels, 2), vectors, 2)[0]
    assert (scores.argmax(1) == labels).float().mean() > 0.97
    assert scores.softmax(1).amax(1).mean() > 0.75


def test_maml_never_asks_for_a_layout_as_cudnn_does(monkeypatch):
    encoder = encoder_of("maml-cnn").double()
    support, queries = (part.double() for part in episodes(*encoder.shape))
    torch.optim.swa_utils.update_bn([support[0] * 2 + 1], encoder)
    head = neural.MamlHead(encoder).double()
    network = torch.nn.Sequential(copy.deepcopy(encoder), torch.nn.Linear(200, 3)).double().eval()
    network[1].load_state_dict({"weight": head.start.repeat(3, 1), "bias": torch.zeros(3)})
    optimiser = torch.optim.SGD(network.parameters(), 0.01)
    for _ in range(5):
        optimiser.zero_grad()
        functional.cross_entropy(network(support[1]), LABELS).backward()
        optimiser.step()
    expected = network(queries[1]).detach()
    batch_norm = torch.batch_norm

    def like_cudnn(maps, *arguments):
        layout = torch.channels_last if maps.ndim == 4 else torch.contiguous_format
        return batch_norm(maps.contiguous(memory_format=layout), *arguments)

    monkeypatch.setattr(torch, "batch_norm", like_cudnn)
    np.testing.assert_allclose(scores_of(head, support, queries)[1], expected, atol=1e-6)
