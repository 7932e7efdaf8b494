"""How much speaks for a flow's best class, on a logarithmic scale.

For short flows that is mostly the match with the closest enrolled flow of the class, which needs no
example of the unknown. For long ones, whose openings say little, it is the head's score. Both count
for little in a flow that is too short to prove anything, or that classes share.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.methods.fingerprint.defaults import usual_length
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
from trafficfsl.models.tokens.exchanges import tokenise
from trafficfsl.models.tokens.hashing import Tokens
from trafficfsl.models.verdicts.priors import Prior
from trafficfsl.models.verdicts.tails import Logistic

SIZES = "sizes_index"
NAMES = "names_index"
SHORTNESS = "shortness"
MOST_INDEXED = 32_768  # flows of all classes

LEAST_MATCH = 0.05  # so that, with no size in common, the head's score still orders flows
NAME_MATCH = 0.7  # a name alone, against sizes that are all equal: applications share servers
# The flows that applications have in common, to resolvers and SDKs, are mostly short ones.
USUAL_PACKETS = 20
MOST_PACKETS = 64
PACKETS_POWER = 0.18
# An unknown flow finds a close match among many flows more often than among few.
FEW_MEMBERS = 40
MEMBERS_POWER = 0.25
# A DNS exchange weighs about 8, or half of that if two classes have it.
ENOUGH_WEIGHT = 4.5
SUBSTANCE_POWER = 3

HALFWAY_PACKETS = 45  # in a model's usual flow, at which the match and the score count equally
SHORTNESS_POWER = 7
LEAST_SCORE = 1e-6
HIGHEST_SCORE = 1.2
SCORE_AS_MATCH = 0.5
SCORE_POWER = 0.5  # beside a match
CLEAR_LEAD = 0.12  # of the best score; with less, classes share the flow
LEAST_EVIDENCE = 1e-3  # less is none

# What the flows of unknown phone apps reach beside a few enrolled ones: 2% pass 0.33.
UNKNOWN = Logistic.reaching(np.log(0.33), width=0.475)
# Long flows are mostly pages, streams and tunnels, which come in families.
RELATIVES_GAP_OF_SHORT_FLOWS = 4.0
RELATIVES_GAP_OF_LONG_FLOWS = 0.7
SHARPNESS = 4.0


class Evidence(NamedTuple):
    amounts: Array
    closest: Array  # see `Scores`


def prior_of(head: Tensors) -> Prior:
    shortness = float(head[SHORTNESS][0])
    gap = np.interp(shortness, [0, 1], [RELATIVES_GAP_OF_LONG_FLOWS, RELATIVES_GAP_OF_SHORT_FLOWS])
    prior = Prior(UNKNOWN, gap, SHARPNESS, independence=shortness)
    if f"{NAMES}_postings" not in head or shortness <= 0.5:
        return prior
    # Where a class has names, its flows score lower without them, or with them alone.
    return prior._replace(relatives_gap=np.where(FlowIndex.of(head, NAMES).has_own, np.inf, gap))


def indexes_of(examples: Examples) -> Tensors:
    """Return what a head needs for `evidence_of`."""
    flows, labels = _flows_to_index(examples)
    class_count = examples.class_count
    packets = np.diff(flows.offsets)[labels < class_count]
    shortness = 1 / (1 + (usual_length(packets) / HALFWAY_PACKETS) ** SHORTNESS_POWER)
    tensors = {SHORTNESS: np.array([shortness], np.float32)}
    tensors |= build_index(tokenise(flows), WEIGHT_BY_SIZE_CELL, labels, class_count).tensors(SIZES)
    if flows.names.shape[1]:
        names = build_index(name_tokens(flows.names), WEIGHT_BY_NAME_CELL, labels, class_count)
        tensors |= names.tensors(NAMES)
    return tensors


def check_indexes(head: Tensors, class_count: int, reads_names: bool) -> None:
    checked(head, SHORTNESS, np.float32, (1,), most=1)
    for prefix in (SIZES, NAMES) if reads_names else (SIZES,):
        FlowIndex.check(head, prefix, class_count)


def evidence_of(flows: Flows, tokens: Tokens, head: Tensors, scores: Array) -> Evidence:
    """`scores` are (flows, classes), about 1 for a class's own flows. They are overwritten."""
    nearest, best_scores, clearness = _best_classes(scores)
    index = FlowIndex.of(head, SIZES)
    by_sizes = closest_matches(tokens, WEIGHT_BY_SIZE_CELL, index, nearest)
    packets = np.diff(flows.offsets).clip(max=MOST_PACKETS)
    members = np.diff(index.first_members)[nearest].clip(min=FEW_MEMBERS)
    match = by_sizes.match ** ((members / FEW_MEMBERS) ** MEMBERS_POWER) + LEAST_MATCH
    match *= (packets / USUAL_PACKETS) ** PACKETS_POWER
    shortness = head[SHORTNESS]
    amounts = (match * best_scores**SCORE_POWER) ** shortness
    amounts *= (SCORE_AS_MATCH * best_scores) ** (1 - shortness)
    # One size, however often it is repeated, is a DHCP request or a beacon of any maker.
    has_two_sizes = flows.changes(flows.sizes) > 0
    amounts *= _substance(by_sizes) * has_two_sizes
    closest = by_sizes.closest
    if flows.names.shape[1]:
        index = FlowIndex.of(head, NAMES)
        by_names = closest_matches(name_tokens(flows.names), WEIGHT_BY_NAME_CELL, index, nearest)
        of_names = NAME_MATCH * by_names.match * _substance(by_names) * best_scores**SCORE_POWER
        of_names *= shortness  # pages and streams of one server differ only in their sizes
        closest = np.where(of_names > amounts, by_names.closest, closest)
        amounts += of_names * (1 - amounts).clip(min=0)
    amounts = (amounts * clearness).clip(min=LEAST_EVIDENCE)
    return Evidence(np.log(amounts, dtype=np.float32), closest)


def _best_classes(scores: Array) -> tuple[Array, Array, Array]:
    """Return each flow's best class, its score, and from 0 to 1 how clearly that leads."""
    rows = np.arange(len(scores))
    nearest = scores.argmax(axis=1)
    best = scores[rows, nearest].clip(min=LEAST_SCORE)
    scores[rows, nearest] = 0
    clearness = (1 - scores.max(axis=1) / best) / CLEAR_LEAD
    return nearest, best.clip(max=HIGHEST_SCORE), clearness.clip(0, 1)


def _substance(matches: Matches) -> Array:
    return np.asarray((matches.weight / ENOUGH_WEIGHT).clip(max=1) ** SUBSTANCE_POWER)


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
