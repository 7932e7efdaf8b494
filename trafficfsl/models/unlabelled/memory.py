"""What a model keeps of the flows that it labelled itself, however often it adapts."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contents import Contents
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.kept import KeptFlows

WEIGHT = 0.3  # of such a flow, beside 1 for one with a user's label
MOST_A_CLASS = 500
MOST_IN_ALL = 30_000
MOST_BACKGROUND = 4000


def merged(contents: Contents, members: KeptFlows, background: KeptFlows | None) -> Examples:
    """Join new flows with those of earlier rounds. Where both are plenty, each gets half the room.

    Without `background`, the earlier one goes too.
    """
    class_count = len(contents.classes)
    room = min(MOST_A_CLASS, MOST_IN_ALL // class_count + 1)
    labelled = digests_of(contents.members.flows)[~contents.is_adapted]
    members = _thinned(members, contents.members.take(contents.is_adapted), room, labelled)
    if background is None:
        return members.examples(class_count)
    earlier = contents.background.take(contents.background.weights < 1)
    barred = np.concatenate([labelled, digests_of(members.flows)])
    background = _thinned(background, earlier, MOST_BACKGROUND, barred)
    return members.examples(class_count, background.examples(1) if len(background) else None)


def _thinned(new: KeptFlows, earlier: KeptFlows, room: int, barred: Array) -> KeptFlows:
    """Keep at most `room` distinct flows of each label, and none whose digest is `barred`."""
    both = new.followed_by(earlier)
    digests = digests_of(both.flows)
    _, rows = np.unique(digests, return_index=True)  # in an order as good as random
    rows = rows[~np.isin(digests[rows], barred)]
    is_earlier = rows >= len(new)
    turns = _places_in(2 * both.labels[rows] + is_earlier)
    rows = rows[np.argsort(turns, kind="stable")]
    return both.take(np.sort(rows[_places_in(both.labels[rows]) < room]))


def _places_in(kinds: Array) -> Array:
    """Return for each item how many of its kind come before it."""
    order = np.argsort(kinds, kind="stable")
    places = np.empty(len(kinds), np.intp)
    places[order] = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return places
