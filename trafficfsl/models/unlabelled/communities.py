"""Finds the communities of a graph by the Louvain method (Blondel et al., 2008)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from trafficfsl.kernels import Array, Floats, Int64s, entry

NO_GROUP = -1
MOST_SWEEPS = 12


class Cohesion(NamedTuple):
    """What it takes for a node to join a community."""

    resolution: float  # times the links that the two would share by chance
    least_share: float  # of the smaller one's links, besides; chance alone fades in a large graph


class Graph(NamedTuple):
    offsets: Int64s
    targets: Int64s
    weights: Floats
    degrees: Floats


class Partition(NamedTuple):
    communities: Int64s  # of each node
    volumes: Floats  # of each community: the sum of its nodes' degrees
    links: Floats  # room to add up one node's links to each community


def membership(groups: Array, count: int | None = None) -> sparse.csr_array:
    """Return (nodes, groups) with a 1 where a node is in a group."""
    nodes = np.flatnonzero(groups != NO_GROUP)
    shape = (len(groups), groups.max(initial=NO_GROUP) + 1 if count is None else count)
    return sparse.csr_array((np.ones(len(nodes), np.float32), (nodes, groups[nodes])), shape)


def relabelled(groups: Array, new_numbers: Array) -> Array:
    return np.asarray(np.append(new_numbers, NO_GROUP)[groups])


def by_size(groups: Array, least: int = 1, most_groups: int | None = None) -> Array:
    """Number the groups from the largest down, and dissolve those of fewer than `least` nodes."""
    sizes = np.bincount(groups[groups != NO_GROUP])
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= least)][:most_groups]
    numbers = np.full(len(sizes), NO_GROUP)
    numbers[kept] = np.arange(len(kept))
    return relabelled(groups, numbers)


def joined_once(links: sparse.csr_array, groups: Array, cohesion: Cohesion) -> Array:
    """Let each group of nodes join the others that it is best linked to. `links` is symmetric."""
    members = membership(groups)
    between = sparse.csr_array(members.T @ links @ members)
    degrees = between.sum(axis=1).astype(np.float32)
    graph = Graph(
        between.indptr.astype(np.int64),
        between.indices.astype(np.int64),
        between.data.astype(np.float32),
        degrees,
    )
    partition = Partition(np.arange(len(degrees)), degrees.copy(), np.zeros_like(degrees))
    expected = cohesion.resolution / max(degrees.sum(), 1e-9)
    costs = np.array([expected, cohesion.least_share], np.float32)
    order = np.argsort(degrees, kind="stable")
    for _ in range(MOST_SWEEPS):
        if not _sweep(graph, order, costs, partition):
            break
    return by_size(relabelled(groups, partition.communities))


def joined(links: sparse.csr_array, groups: Array, cohesion: Cohesion) -> Array:
    """Join groups until no more belong together."""
    while True:
        coarser = joined_once(links, groups, cohesion)
        if coarser.max(initial=NO_GROUP) == groups.max(initial=NO_GROUP):
            return coarser
        groups = coarser


@entry
def _sweep(graph: Graph, order: Int64s, costs: Floats, partition: Partition) -> int:
    """Move each node to the community where it gains most, and return how many moved."""
    expected = costs[0]
    least_share = costs[1]
    moved = 0
    for node in order:
        degree = graph.degrees[node]
        own = partition.communities[node]
        partition.volumes[own] -= degree
        edges = range(graph.offsets[node], graph.offsets[node + 1])
        for edge in edges:
            if graph.targets[edge] != node:
                partition.links[partition.communities[graph.targets[edge]]] += graph.weights[edge]

        best = own
        best_gain = 0.0
        for edge in edges:
            community = partition.communities[graph.targets[edge]]
            volume = partition.volumes[community]
            cost = expected * degree * volume + least_share * min(degree, volume)
            gain = partition.links[community] - cost
            if partition.links[community] > 0 and gain > best_gain:
                best = community
                best_gain = gain
        for edge in edges:
            partition.links[partition.communities[graph.targets[edge]]] = 0

        partition.communities[node] = best
        partition.volumes[best] += degree
        moved += best != own
    return moved
