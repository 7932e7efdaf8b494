"""What each class's own held-out flows tell of the flows that may get its name.

Its near relatives, such as another page of its site or another program on its handshake, show as
much evidence as its own flows, but the head scores them a little lower. And where its own logits
lie very close together, few other flows get among them at all.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.tails import Logistic

LEAST_OWN_FLOWS = 3
LEAST_DEVIATION = 0.002  # of their median, so that copies of one flow do not ask for a copy
WIDTH = 0.55  # in mean deviations of the class's own logits
LEAST_WIDTH = 1e-6
UNMEASURED = -1e9  # a centre that every flow passes
# A class is tight if it stands more deviations than this above the made-up flows.
TIGHT_FROM = 15.0
LUCKY_FLOWS = 8  # so few may lie close together by luck
LEAST_LOOSENESS = 0.05


class Relatives(NamedTuple):
    logits: Logistic  # for each class, the tail of its relatives' logits
    looseness: Array  # for each class, the share of other unknown flows whose logit would do


def relatives_of(held: HeldOutScores, class_count: int, gaps: Array | float) -> Relatives:
    """Relatives lie `gaps` deviations below a class's own flows."""
    known = held.of(Role.KNOWN)
    counts = np.bincount(known.labels, minlength=class_count)
    medians = np.zeros(class_count)
    deviations = np.ones(class_count)
    for label, rows in known.rows_by_label():
        medians[label] = np.median(known.best_logits[rows])
        deviations[label] = np.abs(known.best_logits[rows] - medians[label]).mean()
    deviations += LEAST_DEVIATION * np.abs(medians) + LEAST_WIDTH / WIDTH
    is_measured = counts >= LEAST_OWN_FLOWS
    centres = np.where(is_measured, medians - gaps * deviations, UNMEASURED).clip(min=UNMEASURED)

    made_up = held.of(Role.MADE_UP).best_logits
    heights = (medians - np.median(made_up)) / deviations if len(made_up) else 0 * medians
    heights *= (centres > UNMEASURED) * counts / (counts + LUCKY_FLOWS)
    looseness = (TIGHT_FROM / heights.clip(min=TIGHT_FROM)) ** 2
    return Relatives(Logistic(centres, WIDTH * deviations), looseness.clip(min=LEAST_LOOSENESS))
