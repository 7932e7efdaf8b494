"""Any scikit-learn classifier, as a head on the 128 features, or on sizes for `FlowClassifier`.

A fitted classifier can be stored only by pickle. So the head is the data that it is fitted to, and
a model that was loaded fits it again.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special
from scipy.spatial import distance

from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner, Scores
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.scaling import compressed, standardiser
from trafficfsl.models.options import Options
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS
from trafficfsl.table.settings import Settings

LEAST_PROBABILITY = 1e-4  # a tree says 0, whose logarithm no calibration could temper
MOST_COMPARED = 256  # enrolled flows of a class, for the evidence
REMEMBERED_FITS = 4  # a model shares its learner with those that were enrolled from it


@dataclass(frozen=True, eq=False)
class ClassifierMaker:
    classifier: Any
    options_type: ClassVar[type[Options]] = Options

    def __call__(self, options: Options, settings: Settings) -> Learner:
        return ClassifierLearner(self.classifier, options, settings)


class ClassifierLearner(Learner):
    def __init__(self, classifier: Any, options: Options, settings: Settings) -> None:
        from sklearn.base import clone, is_regressor  # which takes a second to import

        super().__init__(options, settings)
        self._clone = clone
        self._blank = clone(classifier)
        if hasattr(classifier, "__sklearn_tags__") and is_regressor(classifier):
            raise UsageError(f"{type(classifier).__name__} is a regressor. Give a classifier.")
        unseeded = [
            name
            for name, value in self._blank.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        self._blank.set_params(**dict.fromkeys(unseeded, options.seed))
        steps = [self._blank, *self._blank.get_params().values()]
        self._reads_sizes = any(getattr(step, "reads_sizes", False) for step in steps)
        self._fits: dict[bytes, Any] = {}

    def fit_head(self, examples: Examples) -> Tensors:
        classes, labels = np.unique(examples.labels, return_inverse=True)  # XGBoost allows no gaps
        head = {
            "features": np.ascontiguousarray(self.embed(examples.flows)),
            "classes": classes,
            "labels": labels,
            "weights": np.ascontiguousarray(examples.weights),
        }
        if self._reads_sizes:
            head["sizes"] = self._sizes(examples.flows)
        head["factors"] = standardiser(_compressed(head["features"]))[1]
        digest = hashlib.blake2b(digest_size=16)
        for array in head.values():
            digest.update(array.tobytes())
        return head | {"digest": np.frombuffer(digest.digest(), np.uint8)}

    def check_head(self, head: Tensors, class_count: int) -> None:
        if not 0 <= head["classes"].min() <= head["classes"].max() < class_count:
            raise ValueError("its head has other classes")

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        features = self.embed(flows)
        logits = np.zeros((len(flows), len(head["classes"])))
        if len(flows) and len(head["classes"]) > 1:
            inputs = self._sizes(flows) if self._reads_sizes else features
            logits = _logits(self._fitted(head), inputs, len(head["classes"]))
        # A class with no example, as in a fold of the calibration, comes last.
        absent = logits.min(axis=1, keepdims=True) + np.log(LEAST_PROBABILITY)
        for_all = absent.repeat(class_count, axis=1)
        for_all[:, head["classes"]] = logits
        return Scores(for_all.astype(np.float32), _evidence(head, features, logits))

    def _sizes(self, flows: Flows) -> Array:
        return flows.padded(flows.sizes, self.settings.packets)

    def _fitted(self, head: Tensors) -> Any:
        from sklearn.utils.validation import has_fit_parameter

        key = head["digest"].tobytes()
        classifier = self._fits.pop(key, None)
        if classifier is None:
            classifier = self._clone(self._blank)
            weighting = {}
            if (head["weights"] != 1).any() and has_fit_parameter(classifier, "sample_weight"):
                weighting["sample_weight"] = head["weights"]
            classifier.fit(head.get("sizes", head["features"]).copy(), head["labels"], **weighting)
        self._fits[key] = classifier
        if len(self._fits) > REMEMBERED_FITS:
            del self._fits[next(iter(self._fits))]
        return classifier


def _logits(classifier: Any, features: Array, class_count: int) -> Array:
    if hasattr(classifier, "predict_proba"):
        probabilities = classifier.predict_proba(features)
    elif hasattr(classifier, "decision_function"):
        margins: Array = classifier.decision_function(features)
        return np.stack([-margins, margins], axis=1) if margins.ndim == 1 else margins
    else:
        probabilities = np.eye(class_count)[classifier.predict(features).reshape(-1)]
    logits: Array = np.log(np.nan_to_num(probabilities) + LEAST_PROBABILITY)
    return logits


def _evidence(head: Tensors, features: Array, logits: Array) -> Array:
    """Weigh the classifier's belief in a class against the distance to that class's closest flow.

    Belief alone tells no unknown traffic: most classifiers grow surer far from all they know.
    """
    chosen = logits.argmax(axis=1)
    distances = np.empty(len(features))
    for label in np.unique(chosen):
        members = np.flatnonzero(head["labels"] == label)
        members = members[:: math.ceil(len(members) / MOST_COMPARED)]
        asked = _compressed(features[chosen == label]) * head["factors"]
        known = _compressed(head["features"][members]) * head["factors"]
        distances[chosen == label] = distance.cdist(asked, known, "cityblock").min(axis=1)
    belief = logits.max(axis=1) - special.logsumexp(logits, axis=1)
    evidence: Array = (belief - np.log1p(distances)).astype(np.float32)
    return evidence


def _compressed(features: Array) -> Array:
    return compressed(features.reshape(-1, len(VIEWS), VIEW_WIDTH)).reshape(features.shape)
