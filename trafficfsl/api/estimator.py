"""The methods as a scikit-learn estimator."""

import numbers
import re
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from trafficfsl.api.fitting import fit
from trafficfsl.api.importing import import_flows
from trafficfsl.arguments import is_frame
from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.data.labelled import class_names
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.methods.registry import DEFAULT_METHOD
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.scoring import judge_frame
from trafficfsl.sources.source import as_frame

SERIES_COLUMN = re.compile(r"sizes|(direction|gap)s?\D?\d+")  # which a matrix of sizes has not


class FlowClassifier(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClassifierMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """A scikit-learn classifier that names each flow's nearest class, and rejects none.

    X has one row a flow: a frame of flows, a frame that `import_flows` reads, or a matrix of
    signed sizes that is padded with zeros. After `fit`, `model_` is the `Model`.

    Args:
        method, epochs, options: As for `trafficfsl.fit`, with its further options as a dict.
        base: A model or its file. `fit` then only enrols the classes, in place of that model's.
        random_state: The seed.

    >>> X, y = [[517, -1400, 80], [41, -41, 1200]], ["web", "ssh"]
    >>> trafficfsl.FlowClassifier().fit(X, y).predict([[517, -1400, 0]]).tolist()
    ['web']
    """

    reads_sizes = True  # tells `evaluate` what a pipeline with this step takes

    def __init__(
        self,
        method: Any = DEFAULT_METHOD,
        *,
        base: Any = None,
        epochs: int | str | None = None,
        random_state: Any = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.base = base
        self.epochs = epochs
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True  # sizes are whole numbers, which match or do not
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def as_method(self) -> tuple[Any, dict[str, Any]]:
        """Return the method and options of `trafficfsl.fit`, or the base model and none."""
        if self.base is not None:
            if self.options or self.epochs is not None or self.method != DEFAULT_METHOD:
                raise UsageError("A base model is trained already. Leave out the other parameters.")
            return self.base if isinstance(self.base, Model) else load_model(self.base), {}
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        epochs = {} if self.epochs is None else {"epochs": self.epochs}
        return self.method, {"seed": seed, **epochs, **(self.options or {})}

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the labels `y` of the flows `X`."""
        flows = self._as_flows(X, is_first=True)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(labels) != len(flows):
            raise UsageError(f"X has {len(flows):,} flows, but y has {len(labels):,} labels.")
        self.classes_, places = np.unique(labels, return_inverse=True)
        flows = flows.with_columns(label=pl.Series(self.classes_.astype(str)).gather(places))
        if len(self.classes_) < 2 and self.base is None:
            raise UsageError("y has only one class. A classifier needs two or more.")
        method, options = self.as_method()
        usable = flows.filter(has_payload(flows))
        if isinstance(method, Model):
            self.model_ = method.enroll(flows, replace=True)
        elif usable["label"].n_unique() == 1:  # no flow of the others has any payload
            self.model_ = fit(usable, method, label=usable["label"][0], **options)
        else:
            self.model_ = fit(flows, method, **options)
        self._n_features_out = self.model_.embed(flows.head(1)).shape[1]
        return self

    def predict(self, X: Any) -> Array:
        """Return the nearest class of each flow of `X`."""
        nearest = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[nearest]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities; equal ones for a flow with no payload."""
        check_is_fitted(self)
        flows = self._as_flows(X)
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
        return self.model_.embed(self._as_flows(X))

    def _as_flows(self, X: Any, is_first: bool = False) -> pl.DataFrame:
        if isinstance(X, pl.LazyFrame):
            X = X.collect()
        # Arrow's `columns` are the data.
        names = [*map(str, getattr(X, "column_names", X.columns))] if is_frame(X) else []
        if any(map(SERIES_COLUMN.fullmatch, names)):
            return as_frame(X) if "settings" in names else import_flows(X)
        sizes = validate_data(self, X, reset=is_first, dtype="numeric").astype(np.float64)
        if (sizes != sizes.round()).any():
            raise UsageError(
                "X must be a frame of flows, or a matrix of signed packet sizes in whole bytes. "
                "Do not scale them."
            )
        directions = np.sign(sizes).astype(np.int8)
        return import_flows(pl.DataFrame({"sizes": np.abs(sizes), "directions": directions}))
