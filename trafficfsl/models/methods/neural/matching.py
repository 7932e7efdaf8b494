"""Evidence for a network's choice of class: the flow's match with an enrolled flow of that class.

A network's own scores rank the classes, but are as high for traffic that it has never seen.
"""

import numpy as np

from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.methods.fingerprint import evidence
from trafficfsl.models.tokens.exchanges import tokenise
from trafficfsl.models.verdicts.priors import Prior
from trafficfsl.table.settings import MAX_PACKETS

CHOSEN_SCORE = 0.7  # stands in for the score that the default method's head would give
BY_MATCH_ALONE = {evidence.SHORTNESS: np.ones(1, np.float32)}


class Matching(Learner):
    """Comes before a network's learner among the bases of a class, and adds to its head."""

    def fit_head(self, examples: Examples) -> Tensors:
        own = super().fit_head(examples)  # type: ignore[safe-super]
        return own | evidence.indexes_of(examples)

    def check_head(self, head: Tensors, class_count: int) -> None:
        evidence.check_indexes(head, class_count, reads_names=False)

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        logits = super().score(without_index(head), flows, class_count).logits  # type: ignore[safe-super]
        chosen = np.zeros(logits.shape, np.float32)
        chosen[np.arange(len(flows)), logits.argmax(axis=1)] = CHOSEN_SCORE
        # A pipe's flow is judged once it has these packets, and must get the same verdict.
        flows = flows.take(slice(None), self.reader.requirements.first_packets or MAX_PACKETS)
        found = evidence.evidence_of(flows, tokenise(flows), head | BY_MATCH_ALONE, chosen)
        return Scores(logits, *found)

    def prior(self, head: Tensors) -> Prior:
        # By distance, made-up flows lie so far off that every class would seem tight. So the
        # logits must not count as further evidence.
        return evidence.prior_of(head)._replace(sharpness=None, independence=0)


def without_index(head: Tensors) -> Tensors:
    of_index = (evidence.SIZES, evidence.SHORTNESS)
    return {name: values for name, values in head.items() if not name.startswith(of_index)}
