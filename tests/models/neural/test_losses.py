import math

import pytest
import torch

from trafficfsl.models.methods.neural import Prototypes, augmentations
from trafficfsl.models.methods.neural.contrastive import supcon_loss
from trafficfsl.models.methods.neural.stages import distillation_loss


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("inside", [True, False])
def test_supcon_agrees_with_a_plain_loop(inside):
    vectors = random(9, 5)
    labels = [4, 4, 4, 1, 1, 7, 7, 7, 2]
    losses = []
    unit = [(vector / vector.norm()).tolist() for vector in vectors]
    for anchor in range(8):  # the last has no positive
        raised = {
            other: math.exp(sum(a * b for a, b in zip(unit[anchor], unit[other])) / 0.07)
            for other in range(9)
            if other != anchor
        }
        shares = [
            v / sum(raised.values()) for o, v in raised.items() if labels[o] == labels[anchor]
        ]
        logs = [math.log(sum(shares) / len(shares))] if inside else list(map(math.log, shares))
        losses.append(-sum(logs) / len(logs))
    found = supcon_loss(vectors.requires_grad_(), torch.tensor(labels), 0.07, inside)
    found.backward()
    assert found.item() == pytest.approx(sum(losses) / 8, rel=1e-4)
    assert vectors.grad.isfinite().all()


def test_supcon_is_never_silently_zero():
    with pytest.raises(ValueError, match="share a label"):
        supcon_loss(random(3, 5), torch.arange(3), 0.1, True)


def test_the_prototype_loss_agrees_with_a_plain_loop():
    support, queries = random(12, 4).split(6)
    labels = [0, 0, 0, 1, 2, 2]
    expected = 0
    for query, label in zip(queries, labels):
        means = [support[[at for at in range(6) if labels[at] == way]].mean(0) for way in range(3)]
        raised = [math.exp(-float((query - mean).square().sum())) for mean in means]
        expected -= math.log(raised[label] / sum(raised)) / 6
    head = Prototypes(None)
    targets = torch.tensor(labels)
    scores = head.score(head.fit(support[None], targets, 3), queries[None], 3)[0]
    assert head.loss(scores, targets).item() == pytest.approx(expected, rel=1e-4)


def test_distillation_agrees_with_a_plain_loop():
    student, teacher = random(4, 3).split(2)
    expected = 0
    for own, taught, label in zip(student, teacher, (0, 2)):
        p = (taught / 4).softmax(0).tolist()
        q = (own / 4).softmax(0).tolist()
        divergence = sum(a * math.log(a / b) for a, b in zip(p, q))
        expected += (16 * divergence - math.log(own.softmax(0)[label])) / 4
    assert distillation_loss(student, teacher, torch.tensor([0, 2])).item() == pytest.approx(
        expected, rel=1e-4
    )


def test_augmentations_do_what_they_say():
    series = random(200, 10, 4)
    blank = torch.full((4,), -9.0)
    factor = torch.ones(4)
    series[..., 1] = torch.tensor([1, 1, -1, -1, 1] * 2)
    found = {
        name: change(series, blank, factor) for name, change in augmentations.AUGMENTATIONS.items()
    }
    assert found["flip"][:, 0].equal(series[:, 9])
    assert found["shuffle"].sort(1)[0].equal(series.sort(1)[0])
    assert not found["shuffle"].equal(series)
    assert found["occlude"][:, :5].equal(series[:, :5])
    assert (found["occlude"][:, 5:] == -9).all()
    assert (found["noise"] - series).std().item() == pytest.approx(1, abs=0.1)
    lost = found["loss"][..., 0] == -9
    assert 0.05 < lost.float().mean() < 0.15
    assert (lost.int().diff(dim=1) >= 0).all()
    assert {*(found["rtt"] != series).any(0).nonzero().flatten().tolist()} == {2, 4, 7, 9}
