"""How much speaks for a flow's best class, by its match and by its lead.

The match is with the closest enrolled flow of that class. It suits traffic whose sizes repeat, and
needs no example of the unknown. The lead is the head's, over the next class. It suits long flows,
and sizes that never repeat. Both count for little in a flow that is too short to prove anything, or
that classes share.
"""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.methods.fingerprint.aspects import Aspect
from trafficfsl.models.methods.fingerprint.evidence_index import (
    MOST_MEMBERS,
    FlowIndex,
    build_index,
)
from trafficfsl.models.methods.fingerprint.evidence_search import Matches, closest_matches
from trafficfsl.models.methods.fingerprint.evidence_tokens import (
    WEIGHT_BY_NAME_CELL,
    WEIGHT_BY_SIZE_CELL,
    name_tokens,
)
from trafficfsl.models.methods.fingerprint.hashing import Tokens
from trafficfsl.models.methods.fingerprint.tokens import tokenise
from trafficfsl.models.verdicts.calibration import Prior

SIZES = "sizes_index"
NAMES = "names_index"
MATCH = 0  # the columns of the evidence
LEAD = 1
MATCH_AND_LEAD = 2
MANY_FLOWS = 5000
LEAST_RELIANCE = 0.5
MOST_INDEXED = 32_768  # flows of all classes

HIGHEST_SCORE = 1.2
SCORE_POWER = 0.4
CLEAR_LEAD = 0.2  # of the top score; with less, the match counts less
LEAST_MATCH = 0.03  # so that, with no size in common, the head's score still orders flows
NAME_MATCH = 0.7  # a name alone, against sizes that are all equal: applications share servers
# One packet weighs 4, and a DNS exchange 8, or half of that if two classes have it.
ENOUGH_WEIGHT = 6.0
SHORTNESS_POWER = 3
# Devices of all makers send equal DHCP and NTP exchanges, so a short flow's match has a ceiling.
LOWEST_CEILING = 0.3
CEILING_BY_WEIGHT = 0.025

# For each of `thresholds.LEVELS`, what unknown flows reached: the match beside five enrolled phone
# apps, the lead beside one enrolled stream, page or site, and both at least, beside many apps.
PRIOR = Prior(
    sharpness=4.0,
    curves=np.array(
        [
            [0, 0.05, 0.10, 0.15, 0.22, 0.32, 0.43, 0.55, 0.74, 0.86, 1.10, 1.5],
            [0, 0.25, 0.48, 0.62, 0.75, 0.86, 0.93, 1.00, 1.10, 1.20, 1.50, 2.0],
            [0, 0.05, 0.11, 0.17, 0.25, 0.36, 0.48, 0.62, 0.80, 0.92, 1.20, 1.6],
        ]
    ),
    uneven=(MATCH, MATCH_AND_LEAD),  # the head lifts the scores of small classes by itself
)


def prior_for(reliance: Array, flow_count: int) -> Prior:
    """Say which measures suit a head that relies on these aspects, and has so many flows."""
    # The match is of flows' openings, and says little where the head does not rely on those.
    if reliance[Aspect.EXCHANGES] + reliance[Aspect.NAMES] < LEAST_RELIANCE:
        return PRIOR._replace(measures=(LEAD,))
    # The head of a large model knows more of what is shared than the sample in the index does.
    return PRIOR._replace(measures=(MATCH_AND_LEAD if flow_count >= MANY_FLOWS else MATCH, LEAD))


def indexes_of(examples: Examples) -> Tensors:
    """Return what a head needs for `evidence_of`."""
    flows, labels = _flows_to_index(examples)
    class_count = examples.class_count
    sizes = build_index(tokenise(flows), WEIGHT_BY_SIZE_CELL, labels, class_count)
    names = build_index(name_tokens(flows.names), WEIGHT_BY_NAME_CELL, labels, class_count)
    return sizes.tensors(SIZES) | (names.tensors(NAMES) if flows.names.shape[1] else {})


def check_indexes(head: Tensors, class_count: int, reads_names: bool) -> None:
    for prefix in (SIZES, NAMES) if reads_names else (SIZES,):
        FlowIndex.check(head, prefix, class_count)


def evidence_of(tokens: Tokens, names: Array, head: Tensors, scores: Array) -> tuple[Array, Array]:
    """Return (flows, 3) of evidence and the closest members, given the head's (flows, classes)."""
    labels, top, lead = _best_classes(scores)
    by_sizes = closest_matches(tokens, WEIGHT_BY_SIZE_CELL, FlowIndex.of(head, SIZES), labels)
    substance = _substance(by_sizes)
    ceiling = LOWEST_CEILING + CEILING_BY_WEIGHT * by_sizes.weight
    match = np.minimum((by_sizes.match + LEAST_MATCH) * substance, ceiling)
    closest = by_sizes.closest
    if names.shape[1]:
        index = FlowIndex.of(head, NAMES)
        by_names = closest_matches(name_tokens(names), WEIGHT_BY_NAME_CELL, index, labels)
        name_match = NAME_MATCH * by_names.match * _substance(by_names)
        closest = np.where(name_match > match, by_names.closest, closest)
        match = match + name_match * (1 - match).clip(min=0)
    clearness = (lead / (CLEAR_LEAD * top.clip(min=1e-6))).clip(max=1)
    match = match * clearness * top**SCORE_POWER
    lead = lead * substance
    return np.column_stack([match, lead, match * np.sqrt(lead)]), closest


def _best_classes(scores: Array) -> tuple[Array, Array, Array]:
    """Return each flow's best class, its score, and its lead over the next class or over 0."""
    rows = np.arange(len(scores))
    labels = scores.argmax(axis=1)
    top = scores[rows, labels].clip(0, HIGHEST_SCORE)
    rivals = scores.copy()
    rivals[rows, labels] = 0
    return labels, top, (top - rivals.max(axis=1)).clip(min=0)


def _substance(matches: Matches) -> Array:
    return np.asarray((matches.weight / ENOUGH_WEIGHT).clip(max=1) ** SHORTNESS_POWER)


def _flows_to_index(examples: Examples) -> tuple[Flows, Array]:
    """Return a sample of each class and then the background, with the label of each flow.

    The background's labels go on from the classes'.
    """
    most = int(np.clip(MOST_INDEXED // examples.class_count, 1, MOST_MEMBERS))
    rows = np.concatenate([_sample(examples, rows, most) for rows in examples.rows_by_class()])
    flows = examples.flows.take(rows)
    if (background := examples.background) is None:
        return flows, examples.labels[rows]
    background = background.take(np.argsort(background.labels, kind="stable"))
    labels = np.concatenate([examples.labels[rows], examples.class_count + background.labels])
    return Flows.join([flows, background.flows]), labels


def _sample(examples: Examples, rows: Array, most: int) -> Array:
    """Choose by content, so that the order of enrolment has no say. A user's labels come first."""
    if len(rows) <= most:
        return rows
    lots = digests_of(examples.flows.take(rows))
    return np.asarray(rows[np.lexsort((lots, -examples.weights[rows]))[:most]])
