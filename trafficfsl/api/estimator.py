"""The methods as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from trafficfsl.api.fitting import fit
from trafficfsl.api.importing import import_flows
from trafficfsl.errors import UsageError
from trafficfsl.extract.inputs import is_frame
from trafficfsl.kernels import Array
from trafficfsl.models.data.labels import class_names
from trafficfsl.models.methods.registry import DEFAULT_METHOD
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.scoring import judge_frame
from trafficfsl.sources.in_memory import as_frame


class FlowClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Names each flow's nearest class, and rejects none. `model_` is the fitted `Model`.

    X has one row a flow: a frame of flows, a frame that `import_flows` reads, or a matrix of
    signed sizes that is padded with zeros. With a `base` model, or its file, `fit` only enrols the
    classes in the place of that model's. Otherwise `options` are further ones of `trafficfsl.fit`.
    """

    def __init__(
        self,
        method: Any = DEFAULT_METHOD,
        *,
        base: Any = None,
        epochs: int | str | None = None,
        random_state: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.base = base
        self.epochs = epochs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        flows = _as_flows(X)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(labels) != len(flows):
            raise UsageError(f"X has {len(flows):,} flows, but y has {len(labels):,} labels.")
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        flows = flows.with_columns(label=pl.Series(self.classes_.astype(str)).gather(numbers))
        if self.base is None:
            options = {"seed": self.random_state, "epochs": self.epochs, **(self.options or {})}
            self.model_ = fit(flows, self.method, **options)
        elif self.options or self.epochs is not None or self.method != DEFAULT_METHOD:
            raise UsageError("A base model is trained already. Leave out the other parameters.")
        else:
            base = self.base if isinstance(self.base, Model) else load_model(self.base)
            self.model_ = base.enroll(flows, replace=True)
        return self

    def predict(self, X: Any) -> Array:
        nearest = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[nearest]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities; equal ones for a flow with no payload."""
        check_is_fitted(self)
        flows = _as_flows(X)
        judged = judge_frame(self.model_.state, flows)
        labels = self.classes_.astype(str).tolist()
        names = class_names(labels)
        positions = {names[label]: at for at, label in enumerate(labels)}
        columns = np.array([positions[name] for name in self.model_.classes])
        probabilities = np.zeros((len(flows), len(self.classes_)))
        probabilities[np.ix_(judged.present, columns)] = judged.judgement.probabilities
        probabilities[~judged.present] = 1
        normalised: Array = probabilities / probabilities.sum(axis=1, keepdims=True)
        return normalised

    def transform(self, X: Any) -> Array:
        """Return each flow's embedding, for a later step of a pipeline."""
        check_is_fitted(self)
        return self.model_.embed(_as_flows(X))


def _as_flows(X: Any) -> pl.DataFrame:
    if is_frame(X):
        names = getattr(X, "column_names", X.columns)  # Arrow's `columns` are the data
        return as_frame(X) if "settings" in names else import_flows(X)
    sizes = np.asarray(X)
    if sizes.ndim != 2 or sizes.dtype.kind not in "if":
        raise UsageError("X must be a frame of flows, or a matrix of signed packet sizes.")
    return import_flows(pl.DataFrame({"sizes": sizes}))
