"""The open-set score: how much speaks for a flow's best class, against its being unknown.

Two linear scores are blended by the flow's length. A short flow is judged by its match with an
enrolled flow. In a long one the opening says little, so the method's own evidence decides, beside
what the class's held-out flows show. `models/fit_open_set.py` fits `coefficients.json`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import rows_by_class
from trafficfsl.models.openset.classifier import Measures

COEFFICIENTS: dict[str, Any] = json.loads(Path(__file__).with_name("coefficients.json").read_text())
NOISE = 0.03  # in a match, or in evidence on a fixed scale
Z_RANGE = (-6, 1.5)
LONGEST_OPENING = 32  # packets
REFUTED = -1e3  # a score below any other


class OpenSetScores(NamedTuple):
    scores: Array
    null_p_values: Array  # under the distribution of unknown flows that the package ships


@dataclass(frozen=True)
class Scorer:
    """It knows, for each class, the evidence that its own held-out flows had."""

    has_fixed_scale: bool  # see `HasFixedScale`
    medians: Array
    deviations: Array
    counts: Array

    @staticmethod
    def of(known: Measures, labels: Array, class_count: int, has_fixed_scale: bool) -> "Scorer":
        medians, deviations = np.zeros((2, class_count))
        for label, rows in enumerate(rows_by_class(labels, class_count)):
            if len(rows):
                evidence = np.sort(known.evidence[rows]).astype(np.float64)
                medians[label] = np.median(evidence)
                deviations[label] = np.abs(evidence - medians[label]).mean()
        # A few flows may lie close together by luck.
        noise = NOISE if has_fixed_scale else np.median(deviations) + np.finfo(np.float32).eps
        counts = np.bincount(labels, minlength=class_count).astype(np.float64)
        return Scorer(has_fixed_scale, medians, deviations + noise, counts)

    def features(self, measures: Measures) -> dict[str, Array | float]:
        nearest = measures.nearest
        counts = self.counts[nearest]
        z = (measures.evidence - self.medians[nearest]) / self.deviations[nearest]
        log_match = np.log(measures.match + NOISE)
        log_packets = np.log(measures.packets)
        return {
            "one": 1.0,
            "log_match": log_match,
            "log_lead": log_match - np.log(measures.rival_match + NOISE),
            "log_packets": log_packets,
            "log_opening": log_packets.clip(max=np.log(LONGEST_OPENING)),
            "evidence": measures.evidence.clip(0, 1),
            "z": np.where(counts > 0, z.clip(*Z_RANGE), 0),
            "few_classes": 1 / len(self.counts),
            "few_flows": 1 / (counts + 1),
        }

    def scores(self, measures: Measures) -> OpenSetScores:
        fitted = COEFFICIENTS["fixed_scale" if self.has_fixed_scale else "any_scale"]
        features = self.features(measures)
        short, long, gate = (
            sum(weight * features[name] for name, weight in fitted[form].items())
            for form in ("short", "long", "gate")
        )
        longness = (1 + np.tanh(gate / 2)) / 2  # the logistic function
        scores = np.where(measures.is_refuted, REFUTED, short + longness * (long - short))
        scores = scores.astype(np.float32)
        log_p_values = np.interp(scores, fitted["null_scores"], np.log(fitted["null_p_values"]))
        return OpenSetScores(scores, np.exp(log_p_values))
