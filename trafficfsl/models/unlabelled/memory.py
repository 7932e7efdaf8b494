"""What a model keeps of the flows that it labelled itself, however often it adapts."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples, places_in
from trafficfsl.models.data.support import StoredFlows, SupportSet

WEIGHT = 0.3  # of such a flow, beside 1 for one with a user's label
MOST_A_CLASS = 500
MOST_IN_ALL = 30_000
MOST_BACKGROUND = 4000


def merged(support: SupportSet, members: StoredFlows, background: StoredFlows | None) -> Examples:
    """Join new flows with those of earlier rounds. Where both are plenty, each gets half the room.

    Without `background`, the earlier one goes too.
    """
    class_count = len(support.classes)
    room = min(MOST_A_CLASS, MOST_IN_ALL // class_count + 1)
    labelled = digests_of(support.members.flows)[~support.is_adapted]
    members = _thinned(members, support.members.take(support.is_adapted), room, labelled)
    if background is None:
        return members.examples(class_count)
    earlier = support.background.take(support.came_by_adapting(support.background))
    barred = np.concatenate([labelled, digests_of(members.flows)])
    background = _thinned(background, earlier, MOST_BACKGROUND, barred)
    return members.examples(class_count, background.examples(1) if len(background) else None)


def _thinned(new: StoredFlows, earlier: StoredFlows, room: int, barred: Array) -> StoredFlows:
    """Keep at most `room` distinct flows of each label, and none whose digest is `barred`."""
    both = new.followed_by(earlier)
    digests = digests_of(both.flows)
    _, rows = np.unique(digests, return_index=True)  # in an order as good as random
    rows = rows[~np.isin(digests[rows], barred)]
    is_earlier = rows >= len(new)
    turns = places_in(2 * both.labels[rows] + is_earlier)
    rows = rows[np.argsort(turns, kind="stable")]
    return both.take(np.sort(rows[places_in(both.labels[rows]) < room]))
