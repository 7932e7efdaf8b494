"""A fitted head beside the index of the same flows, and what the two measure of a flow."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import Explains, FitsAlike, Standardises
from trafficfsl.models.contract import Learner, checked_scores
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.tokens.index import FlowIndex, indexed
from trafficfsl.models.tokens.messages import WeightedTokens, tokens_of
from trafficfsl.models.tokens.platform import with_standard_overhead
from trafficfsl.table.settings import MAX_PACKETS

SCORES_AT_ONCE = 1 << 21
FLOWS_AT_ONCE = 65_536


class Measures(NamedTuple):
    """What is known of each flow and its best class."""

    nearest: Array
    evidence: Array  # the method's own
    match: Array  # with the closest enrolled flow of the class
    exactness: Array  # see `Matches`
    rival_match: Array  # like `match`, for the second-best class
    packets: Array  # one size sent again and again, as in DHCP, counts as one
    is_refuted: Array  # it is closer still to a flow that is known not to be of the class
    landmarks: Array  # see `Matches`

    def take(self, rows: Array) -> "Measures":
        return Measures(*(values[rows] for values in self))

    @staticmethod
    def join(parts: Sequence["Measures"]) -> "Measures":
        return Measures(*map(np.concatenate, zip(*parts)))


@dataclass(frozen=True, eq=False)
class Classifier:
    learner: Learner
    head: Tensors
    examples: Examples  # that the head was fitted to
    refuted: Examples | None = None  # each is known not to be of the class of its label

    @staticmethod
    def fitted(learner: Learner, examples: Examples, refuted: Examples | None) -> "Classifier":
        return Classifier(learner, _head_of(learner, examples), examples, refuted)

    def refitted(self, examples: Examples) -> "Classifier":
        """Return the classifier of a fold, whose scores compare with this one's."""
        if isinstance(self.learner, FitsAlike):
            head = self.learner.fit_head_like(self.head, examples)
        else:
            head = _head_of(self.learner, examples)
        return dataclasses.replace(self, head=head, examples=examples)

    @functools.cached_property
    def index(self) -> FlowIndex:
        examples = indexed(self.examples)
        background = examples.background and self._as_matched(examples.background)
        own = dataclasses.replace(self._as_matched(examples), background=background)
        return FlowIndex.of(own, self.refuted and self._as_matched(self.refuted))

    @property
    def packets_matched(self) -> int:
        """A flow on a pipe is judged once it has these, and must get the same verdict later."""
        return self.learner.reader.requirements.first_packets or MAX_PACKETS

    def tokens(self, flows: Flows) -> list[WeightedTokens]:
        return tokens_of(self._standardised(flows))

    def measure(self, flows: Flows, scored: Array | None = None) -> tuple[Array, Measures]:
        """Return the logits too. They and the evidence are 0 outside the mask `scored`."""
        chosen = flows if scored is None else flows.take(scored)
        logits, evidence = checked_scores(
            self.learner, self.head, chosen, self.examples.class_count
        )
        rows = np.arange(len(flows))
        if scored is not None:
            logits, evidence = (_spread(values, scored) for values in (logits, evidence))
        nearest = logits.argmax(axis=1)
        best = logits[rows, nearest]
        rivals = np.full(len(flows), -1)
        if logits.shape[1] > 1:
            others = logits.astype(np.float32)
            others[rows, nearest] = -np.inf
            rivals = others.argmax(axis=1)
        matched = self._standardised(flows)
        matches = self.index.matches(tokens_of(matched), nearest, rivals)
        evidence = np.asarray(best if evidence is None else evidence, np.float32)
        if flows.names.shape[1]:  # the head leans on them, and would slight a flow that has none
            evidence = np.maximum(evidence, matches.best * ~flows.names.any(axis=1))
        return logits, Measures(
            nearest=nearest.astype(np.int32),
            evidence=evidence,
            match=matches.best,
            exactness=matches.exactness,
            rival_match=matches.rival,
            packets=np.where(matched.changes(matched.sizes) > 0, np.diff(matched.offsets), 1),
            is_refuted=matches.is_refuted,
            landmarks=matches.landmarks,
        )

    def measure_many(self, flows: Flows) -> Measures:
        step = min(SCORES_AT_ONCE // self.examples.class_count, FLOWS_AT_ONCE)
        starts = range(0, max(len(flows), 1), step)
        return Measures.join([self.measure(flows.take(slice(at, at + step)))[1] for at in starts])

    def _standardised(self, flows: Flows) -> Flows:
        if self.packets_matched < MAX_PACKETS:
            flows = flows.take(slice(None), self.packets_matched)
        if isinstance(self.learner, Standardises):
            return self.learner.standardised(flows)
        return with_standard_overhead(flows)

    def _as_matched(self, examples: Examples) -> Examples:
        return dataclasses.replace(examples, flows=self._standardised(examples.flows))


def _head_of(learner: Learner, examples: Examples) -> Tensors:
    """Batches and bootstraps follow the order of the rows, which must not be that of enrolment."""
    if not isinstance(learner, Explains):  # whose head refers to the rows as they are
        examples = examples.take(np.argsort(digests_of(examples.flows), kind="stable"))
    return learner.fit_head(examples)


def _spread(values: Any, mask: Array) -> Any:
    if values is None:
        return None
    spread = np.zeros((len(mask), *values.shape[1:]), values.dtype)
    spread[mask] = values
    return spread
