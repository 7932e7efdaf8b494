import numpy as np
import pytest
from scipy import sparse

from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.unlabelled import communities, neighbours, propagation
from trafficfsl.models.unlabelled.communities import Cohesion

FLOWS = 200
TOKENS = 30
VOCABULARY = 1000


@pytest.fixture
def tokens():
    """Flows of 20 kinds, each drawing its tokens from 45 of its kind."""
    random = np.random.default_rng(0)
    kinds = [random.permutation(VOCABULARY)[:45] for _ in range(20)]
    return np.stack([random.permutation(kinds[flow % 20])[:TOKENS] for flow in range(FLOWS)])


def index_of(tokens, moments):
    keys = (tokens.ravel() << 20).astype(np.uint32)
    vectors = Vectors(np.arange(len(tokens) + 1) * TOKENS, keys, np.ones(len(keys), np.float32))
    return neighbours.NeighbourIndex(vectors, moments, idf_power=1.0)


def cosines(tokens):
    dense = np.zeros((FLOWS, VOCABULARY))
    np.put_along_axis(dense, tokens, 1, axis=1)
    dense *= np.log1p(FLOWS / dense.sum(axis=0).clip(min=1))
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    return dense @ dense.T - np.eye(FLOWS)


def test_the_nearest_neighbours_are_those_of_a_full_comparison(tokens):
    found = index_of(tokens, np.arange(FLOWS) * 1000).own_neighbours()
    expected = cosines(tokens)
    assert found.similarities[:, :9] == pytest.approx(-np.sort(-expected)[:, :9], abs=1e-5)
    at_rows = np.take_along_axis(expected, found.rows[:, :9], axis=1)
    assert at_rows == pytest.approx(found.similarities[:, :9], abs=1e-5)


def test_flows_of_one_occasion_count_less(tokens):
    found = index_of(tokens, np.zeros(FLOWS, np.int64)).own_neighbours()
    discounted = cosines(tokens).max(axis=1) * neighbours.SAME_OCCASION_DISCOUNT
    assert found.similarities[:, 0] == pytest.approx(discounted, abs=1e-5)


def test_an_empty_place_among_the_neighbours_casts_no_vote():
    found = neighbours.Neighbours(np.array([[0, 0], [3, 0]]), np.array([[0, 0], [0.9, 0]]))
    assert propagation.ballots(found, voter_count=4).indices.tolist() == [3]


@pytest.mark.parametrize(("least_share", "kept_apart"), [(0.05, True), (0.0, False)])
def test_cliques_in_a_long_ring_stay_apart(least_share, kept_apart):
    """Modularity alone joins neighbours in a ring (Fortunato and Barthélemy, 2007)."""
    cliques = np.arange(500) // 5
    links = (cliques[:, None] == cliques).astype(np.float32) - np.eye(500, dtype=np.float32)
    ends = np.arange(4, 500, 5)
    links[ends, (ends + 1) % 500] = links[(ends + 1) % 500, ends] = 1
    found = communities.joined(sparse.csr_array(links), np.arange(500), Cohesion(1.0, least_share))
    assert (found.reshape(100, 5) == found[::5, None]).all()
    assert (len(np.unique(found)) == 100) == kept_apart


def test_groups_are_numbered_by_size_and_small_ones_dissolve():
    groups = np.array([7, 2, 2, -1, 4, 4, 4])
    assert communities.by_size(groups, least=2).tolist() == [-1, 1, 1, -1, 0, 0, 0]
    assert communities.by_size(groups, most_groups=1).tolist() == [-1, -1, -1, -1, 0, 0, 0]
