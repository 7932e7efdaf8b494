"""A baseline: ridge regression on the set of a flow's signed sizes, scaled to length 1."""

import numpy as np
from scipy import sparse

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner, Scores
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.tensors import LARGEST_VALUE, checked_tensor

RIDGE = 0.3
# The system has a row for each flow or for each size, whichever are fewer. If both are more than
# this, the rarest sizes get no weight.
LARGEST_SYSTEM = 4096
EMBEDDING_WIDTH = 4096  # sizes from -2048 to 2047 have a place of their own
SIZE_LIMIT = 2**31


class BagOfSizes(Learner):
    def requirements(self) -> InputRequirements:
        return InputRequirements()

    def embed(self, flows: Flows) -> Array:
        rows, sizes, values = _sets_of(flows)
        folded = np.zeros((len(flows), EMBEDDING_WIDTH), np.float32)
        folded[rows, sizes % EMBEDDING_WIDTH] = values
        return folded

    def fit_head(self, examples: Examples) -> Tensors:
        """Background has the target 0 for every class."""
        groups = [examples] if examples.background is None else [examples, examples.background]
        flows = Flows.join([group.flows for group in groups])
        roots = np.sqrt(np.concatenate([group.weights for group in groups]))
        sizes, uses = np.unique(flows.sizes[flows.sizes != 0], return_counts=True)
        if len(flows) > LARGEST_SYSTEM:
            sizes = np.sort(sizes[np.argsort(-uses, kind="stable")[:LARGEST_SYSTEM]])
        bags = _bags_of(flows, sizes, roots)
        labelled = np.arange(len(examples))
        targets = sparse.csr_array(
            (roots[labelled], (labelled, examples.labels)), (len(flows), examples.class_count)
        )
        if len(flows) <= len(sizes):
            weights = bags.T @ _solve(bags @ bags.T, targets)
        else:
            weights = _solve(bags.T @ bags, bags.T @ targets)
        return {"sizes": sizes, "weights": weights.astype(np.float32).ravel()}

    def check_head(self, head: Tensors, class_count: int) -> None:
        sizes = checked_tensor(head, "sizes", np.int32, least=-SIZE_LIMIT, most=SIZE_LIMIT)
        checked_tensor(
            head, "weights", np.float32, (len(sizes) * class_count,), least=-LARGEST_VALUE
        )

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        bags = _bags_of(flows, head["sizes"], np.ones(len(flows)))
        return Scores((bags @ head["weights"].reshape(-1, class_count)).astype(np.float32))


def _sets_of(flows: Flows) -> tuple[Array, Array, Array]:
    """Return the row, the size and the value of each distinct size of each flow."""
    owners = np.arange(len(flows)).repeat(np.diff(flows.offsets))
    pairs = np.sort((owners << 32 | flows.sizes.view(np.uint32))[flows.sizes != 0])
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    rows = pairs >> 32
    return rows, pairs.astype(np.int32), 1 / np.sqrt(np.bincount(rows)[rows])


def _bags_of(flows: Flows, known: Array, factors: Array) -> sparse.csr_array:
    """Return (flows, known sizes), each row times its factor."""
    rows, sizes, values = _sets_of(flows)
    is_known = np.isin(sizes, known)
    places = (rows[is_known], np.searchsorted(known, sizes[is_known]))
    return sparse.csr_array(((values * factors[rows])[is_known], places), (len(flows), len(known)))


def _solve(products: sparse.csr_array, targets: sparse.csr_array) -> Array:
    ridged = products.toarray()
    ridged[np.diag_indices_from(ridged)] += RIDGE
    return np.linalg.solve(ridged, targets.toarray())
