"""Sorts flows into groups that look like one app or device.

Flows that are alike make a service, such as the requests to one server. Services that keep
occurring together at a client make a group. Voting then moves the flows of a service that several
groups use to the group around them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from trafficfsl.kernels import Array
from trafficfsl.models.groups.foreground import pauses_before
from trafficfsl.models.unlabelled import communities, propagation
from trafficfsl.models.unlabelled.communities import Cohesion
from trafficfsl.models.unlabelled.neighbours import Neighbours
from trafficfsl.models.unlabelled.propagation import Assignment
from trafficfsl.models.unlabelled.timeline import Timeline

SERVICE_NEIGHBOURS = 6
FLOWS_A_RESOLUTION = 30  # among few flows, a high resolution would crumble the services
HIGHEST_RESOLUTION = 10.0
FIRST_GROUPS = Cohesion(resolution=2.0, least_share=0.1)  # strict, since nothing is split later
GROUPS = Cohesion(resolution=1.25, least_share=0.05)
LIKENESS_WEIGHT = 0.5  # of the links between similar flows, beside those between adjacent ones
COMPANIONS = 10  # on each side in time, to which a flow is linked
BURST_SECONDS = 2.0  # after which a link is half as strong
FADING_SECONDS = 10.0
LONELY = 0.3  # a flow whose links add up to less is hardly linked at all
WINDOW_SECONDS = 30
INSEPARABLE = 0.55  # the correlation of two groups' activity, over such windows
CHANCE_WINDOWS = 1.5  # that two groups may share by chance
LEAST_FLOWS = 8
MOST_GROUPS = 2000
ROUNDS = 2
VOTES_A_ROUND = 2


def find_groups(neighbours: Neighbours, timeline: Timeline) -> Assignment:
    """Return the group of each flow of a timeline, given its neighbours among the same flows."""
    count = len(neighbours.rows)
    if count < LEAST_FLOWS:
        return Assignment(np.full(count, communities.NO_GROUP), np.zeros(count, np.float32))
    closest = Neighbours(*(values[:, :SERVICE_NEIGHBOURS] for values in neighbours))
    likeness = _both_ways(propagation.ballots(closest, count))
    resolution = min(count / FLOWS_A_RESOLUTION, HIGHEST_RESOLUTION)
    services = communities.joined_once(likeness, np.arange(count), Cohesion(resolution, 0.0))

    ballots = propagation.ballots(neighbours, count)
    links = _company(timeline, services) + LIKENESS_WEIGHT * _both_ways(ballots)
    groups = communities.joined_once(links, services, FIRST_GROUPS)
    for _ in range(ROUNDS):
        groups = _voted(ballots, groups, timeline).groups
        groups = _inseparable_joined(communities.joined(links, groups, GROUPS), timeline)
    return _voted(ballots, groups, timeline)


def _voted(ballots: sparse.csr_array, groups: Array, timeline: Timeline) -> Assignment:
    groups = communities.by_size(groups, LEAST_FLOWS, MOST_GROUPS)
    assignment = Assignment(groups, np.ones(len(groups), np.float32))
    for _ in range(VOTES_A_ROUND):
        assignment = propagation.assigned(propagation.votes_for(ballots, assignment), timeline)
    return assignment


def _inseparable_joined(groups: Array, timeline: Timeline) -> Array:
    """Join groups that are active at the same times.

    A busy app has so many services that each part of it has few of its links to any other part.
    """
    numbers, windows = np.unique(timeline.moments // WINDOW_SECONDS, return_inverse=True)
    activity = (communities.membership(windows).T @ communities.membership(groups)).sqrt()
    # A pause counts as one empty window. More, and a night would join all that is used by day.
    window_count = len(numbers) + np.count_nonzero(np.diff(numbers) > 1)
    means = activity.sum(axis=0) / window_count
    covariance = (activity.T @ activity).toarray() / window_count - np.outer(means, means)
    spreads = np.sqrt(covariance.diagonal().clip(min=1e-9))
    shared = (activity.sign().T @ activity.sign()).toarray()
    correlation = covariance / np.outer(spreads, spreads) * shared / (shared + CHANCE_WINDOWS)
    _, joined = csgraph.connected_components(correlation > INSEPARABLE, directed=False)
    return communities.by_size(communities.relabelled(groups, joined))


def _both_ways(links: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((links + links.T) / 2)


def _company(timeline: Timeline, services: Array) -> sparse.csr_array:
    """Link flows of different services that are close in time. A flow's links sum to about 1."""
    count = len(services)
    pauses = pauses_before(*timeline).clip(max=100 * FADING_SECONDS)
    clock = np.cumsum(pauses)
    links = sparse.csr_array((count, count), dtype=np.float32)
    for step in range(1, min(COMPANIONS + 1, count)):
        apart = clock[step:] - clock[:-step]
        strengths = np.exp(-apart / FADING_SECONDS) / (1 + apart / BURST_SECONDS)
        strengths *= services[step:] != services[:-step]
        links += sparse.diags_array(strengths.astype(np.float32), offsets=step, shape=links.shape)
    links = links + links.T
    scale = sparse.diags_array((links.sum(axis=1) + LONELY) ** -0.5)
    return sparse.csr_array(scale @ links @ scale)
