import numpy as np
import pytest
from scipy import optimize

from trafficfsl.models.methods.fingerprint import solver, weight_table
from trafficfsl.models.methods.fingerprint.explaining import ExampleTable
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.methods.fingerprint.weight_table import WeightTable, scores_of

KEYS = np.random.default_rng(0).integers(0, 2**32 - 1, 400, dtype=np.uint32)


def random_rows(count, seed=0):
    """Rows of length 1, in which the first tokens are common and the last are rare."""
    random = np.random.default_rng(seed)
    has_token = random.random((count, len(KEYS))) < np.geomspace(1, 0.005, len(KEYS))
    dense = has_token * random.uniform(0.3, 1, has_token.shape)
    return dense / np.linalg.norm(dense, axis=1, keepdims=True)


def sparse(dense):
    rows, columns = np.nonzero(dense)
    offsets = np.searchsorted(rows, np.arange(len(dense) + 1))
    return Vectors(offsets, KEYS[columns], dense[rows, columns].astype(np.float32))


def exact_scores(dense, is_own, ridges):
    """The squared hinge's dual is non-negative least squares."""
    gram = dense @ dense.T
    signs = np.where(is_own, 1, -1)
    root = np.linalg.cholesky((gram + np.diag(ridges)) * np.outer(signs, signs))
    duals, _ = optimize.nnls(root.T, np.linalg.solve(root, is_own.astype(float)))
    return gram @ (signs * duals)


def test_the_solver_converges_with_weights_background_and_a_flow_under_two_labels():
    dense = random_rows(90)
    dense[60:80] = dense[:20]
    dense[80:] = dense[20:30]
    labels = np.concatenate([np.arange(60) % 20, np.arange(1, 21) % 20, [solver.NO_CLASS] * 10])
    ridges = 0.1 / np.random.default_rng(1).choice([1, 0.3, 0.1], len(labels))
    vectors = sparse(dense)
    found = scores_of(vectors, solver.solve(solver.Problem(vectors.take, labels, ridges), 20), 20)
    for label in range(20):
        expected = exact_scores(dense, labels == label, ridges)
        np.testing.assert_allclose(found[:, label], expected, atol=0.03)


def test_weights_for_recurring_tokens_alone_rank_as_all_do(monkeypatch):
    labels = np.arange(600) % 20
    dense = random_rows(600) + 0.7 * random_rows(20, seed=1)[labels]
    vectors = sparse(dense / np.linalg.norm(dense, axis=1, keepdims=True))
    rows = solver.Problem(vectors.take, labels[:400], np.full(400, 0.1))
    unseen = vectors.take(np.arange(400, 600))
    with_all = scores_of(unseen, solver.solve(rows, 20), 20)
    monkeypatch.setattr(solver, "SAMPLED_FLOWS", 1)
    monkeypatch.setattr(solver, "SMALL_CLASS", 0)
    with_few = scores_of(unseen, solver.solve(rows, 20), 20)
    assert not np.array_equal(with_few, with_all)
    assert np.mean(with_few.argmax(axis=1) == with_all.argmax(axis=1)) > 0.97


def random_table(classes):
    random = np.random.default_rng(classes)
    has_weight = random.random((len(KEYS), classes)) < np.geomspace(1, 1e-3, len(KEYS))[:, None]
    steps = has_weight * random.integers(-30_000, 30_000, has_weight.shape)
    tokens, labels = np.nonzero(steps)
    weights = weight_table.weights_of(KEYS[tokens], labels, steps[tokens, labels])
    return weight_table.table_of([weights], classes), steps / weight_table.WEIGHT_STEPS


@pytest.mark.parametrize("classes", [1, 16, 17, 400])
def test_a_table_scores_and_explains_as_a_matrix_of_its_weights_would(classes):
    table, matrix = random_table(classes)
    WeightTable.check(table.tensors(), classes)
    dense = random_rows(30)
    vectors = sparse(dense)
    np.testing.assert_allclose(scores_of(vectors, table, classes), dense @ matrix, atol=1e-3)
    labels = np.arange(30) % classes
    gains = weight_table.gains_of(vectors, table, labels)
    expected = (dense * matrix[:, labels].T)[dense > 0]
    np.testing.assert_allclose(gains, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [
        ("shape", 0, 10**6),  # homes past the slots
        ("shape", 1, 100),  # rows wider than the classes
        ("slots", -2, 0),  # no last key to end a search
        ("slots", 1, 2**30),  # a list past the pairs
        ("slots", 1, 2**31),  # a row past the blocks
        ("pairs", -1, 5),  # a list that runs over the end
        ("pairs", 3, 1000),  # a class that is not there
    ],
)
def test_a_table_that_points_out_of_bounds_is_refused(name, at, value):
    tensors = random_table(400)[0].tensors()
    tensors[f"weight_{name}"][at] = value
    with pytest.raises(ValueError, match="out of range"):
        WeightTable.check(tensors, 400)


def test_the_neighbours_are_those_of_the_same_label_with_the_highest_cosines():
    known = random_rows(151)
    asked = random_rows(20, seed=1)
    index = ExampleTable(sparse(known), np.arange(151) // 150)
    found = index.nearest(sparse(asked), np.arange(20) // 19)
    assert found[:19].tolist() == np.argsort(-asked[:19] @ known[:150].T)[:, :3].tolist()
    assert found[19].tolist() == [150, -1, -1]


def test_in_a_large_class_the_stronger_tokens_still_find_a_copy():
    known = random_rows(600)
    labels = np.zeros(600, int)
    found = ExampleTable(sparse(known), labels).nearest(sparse(known[:50]), labels[:50])
    assert found[:, 0].tolist() == list(range(50))
