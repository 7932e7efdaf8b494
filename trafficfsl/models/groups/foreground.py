"""Lets a flow's neighbours in time, at the same client, inform its class.

A hidden Markov chain follows the class in the client's foreground. A phone has one foreground for
many seconds; a NAT has a crowd, where that chain would overrule good verdicts. So two chains run,
and each flow follows the one that better predicts the flows around it.
"""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int64s, entry, kernel

Doubles = Annotated[Array, np.dtype(np.float64)]


class Chain(NamedTuple):
    seconds: float  # the time constant with which the foreground changes
    foreground_share: float  # of flows


ONE_USER = Chain(seconds=20.0, foreground_share=0.7)
CROWD = Chain(seconds=4.0, foreground_share=0.35)
CROWD_ADVANTAGE = 1.2  # on its log-likelihood: of the two mistakes, assuming one user costs more
LONGEST_STAY = 0.99  # even between simultaneous flows, so that the chain forgets
NEIGHBOURS = 256  # on each side, over which a client's habits are judged
USUAL_MIX_PRIOR_FLOWS = 50
LARGEST_BIAS = 1.5  # a class that is more usual than this is really there


def in_context(probabilities: Array, clients: Array, seconds: Array) -> Array:
    """Return the class probabilities (flows, classes) of each flow, given its neighbours' too.

    `clients` are integers and `seconds` are the start times. The rows are in the order of those.
    """
    probabilities = probabilities.astype(np.float32, copy=False)
    if len(probabilities) == 0:
        return probabilities
    pauses = pauses_before(clients, seconds)
    first, stop = neighbourhoods(clients)
    votes = _without_bias(probabilities, first, stop)
    one_user = _expected_classes(votes, pauses, ONE_USER)
    crowd = _expected_classes(votes, pauses, CROWD)

    lead = _gain(one_user, votes) - CROWD_ADVANTAGE * _gain(crowd, votes)
    trust = (1 + np.tanh(window_sums(lead, first, stop) / 2)) / 2  # the logistic function
    trust = trust.astype(np.float32)[:, None]
    # In place, since among thousands of classes these arrays are most of the memory.
    one_user *= trust
    crowd *= 1 - trust
    crowd += one_user
    crowd *= probabilities
    return _normalised(crowd)


def pauses_before(clients: Array, seconds: Array) -> Array:
    """Return the seconds since the client's last flow; infinity for its first."""
    pauses = np.diff(seconds.astype(np.float64), prepend=-np.inf)
    pauses[1:][clients[1:] != clients[:-1]] = np.inf
    return pauses


def neighbourhoods(clients: Array) -> tuple[Array, Array]:
    """Return where each row's range of neighbours at its client starts and stops."""
    rows = np.arange(len(clients))
    first = np.maximum(rows - NEIGHBOURS, np.searchsorted(clients, clients, "left"))
    stop = np.minimum(rows + NEIGHBOURS + 1, np.searchsorted(clients, clients, "right"))
    return first, stop


def window_sums(values: Array, first: Array, stop: Array) -> Array:
    totals = np.append(0, np.cumsum(values, dtype=np.float64))
    return np.asarray(totals[stop] - totals[first])


def _without_bias(probabilities: Array, first: Array, stop: Array) -> Array:
    """A head of few flows leans to some classes on every flow. That must not add up to evidence."""
    votes = np.empty(probabilities.shape, np.float32)
    sums = np.zeros(probabilities.shape[1])
    _divide_by_bias(probabilities.ravel(), first, stop, sums, votes.ravel())
    return _normalised(votes)


@entry
def _divide_by_bias(
    probabilities: Floats, first: Int64s, stop: Int64s, sums: Doubles, out: Floats
) -> int:
    """`sums` has each class's total over the rows from `start` to `end`, which only move on."""
    class_count = len(sums)
    start = 0
    end = 0
    for row in range(len(first)):
        for entering in range(end, stop[row]):
            _add_row(probabilities[entering * class_count :], 1.0, sums)
        for leaving in range(start, first[row]):
            _add_row(probabilities[leaving * class_count :], -1.0, sums)
        start = first[row]
        end = stop[row]
        own = probabilities[row * class_count :]
        votes = out[row * class_count :]
        for label in range(class_count):
            usual = sums[label] * class_count + USUAL_MIX_PRIOR_FLOWS
            bias = usual / (end - start + USUAL_MIX_PRIOR_FLOWS)
            votes[label] = own[label] / min(max(bias, 1 / LARGEST_BIAS), LARGEST_BIAS)
    return 0


@kernel
def _add_row(row: Floats, sign: float, sums: Doubles) -> None:
    for label in range(len(sums)):
        sums[label] += sign * row[label]


def _expected_classes(votes: Array, pauses: Array, chain: Chain) -> Array:
    """Return each flow's class as the other flows alone predict it."""
    class_count = votes.shape[1]
    stray = np.float32((1 - chain.foreground_share) / class_count)
    shares = np.array([chain.foreground_share, stray], np.float32)
    stays = (LONGEST_STAY * np.exp(-pauses / chain.seconds)).astype(np.float32)
    foreground = np.empty(votes.size, np.float32)
    follow_foreground(votes.ravel(), shares, stays, np.empty(class_count, np.float32), foreground)
    foreground = _normalised(foreground.reshape(votes.shape))
    foreground *= np.float32(chain.foreground_share)
    foreground += stray
    return foreground


@entry
def follow_foreground(
    votes: Floats, shares: Floats, stays: Floats, belief: Floats, out: Floats
) -> int:
    """Forward-backward over rows of `len(belief)` classes, each row leaving itself out.

    A likelihood is `shares[0]` times the vote, plus `shares[1]` for flows not of the foreground.
    `stays[row]` is the probability that the foreground is not drawn anew since the row before.
    """
    class_count = len(belief)
    flow_count = len(stays)
    share = shares[0]
    stray = shares[1]
    out[:] = 1
    for is_forward in (True, False):
        belief[:] = 1
        total = np.float32(class_count)
        stay = np.float32(0)
        for step in range(flow_count):
            row = step if is_forward else flow_count - 1 - step
            if is_forward:
                stay = stays[row]
            kept = stay / total
            drawn = (np.float32(1) - stay) / np.float32(class_count)
            own = votes[row * class_count : (row + 1) * class_count]
            foreground = out[row * class_count : (row + 1) * class_count]
            for label in range(class_count):
                expected = kept * belief[label] + drawn
                foreground[label] *= expected
                belief[label] = expected * (share * own[label] + stray)
            total = np.float32(0)
            for label in range(class_count):
                total += belief[label]
            stay = stays[row]
    return 0


def _gain(expected: Array, votes: Array) -> Array:
    """Return the log-likelihood of each flow, less that of guessing."""
    return np.asarray(np.log(np.einsum("fc,fc->f", expected, votes) * votes.shape[1]))


def _normalised(rows: Array) -> Array:
    rows /= np.einsum("fc->f", rows)[:, None]
    return rows
