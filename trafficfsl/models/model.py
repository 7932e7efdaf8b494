"""The public face of a model. Wherever it takes flows, they may be a frame or any input."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.arguments import checked
from trafficfsl.errors import TrafficWarning
from trafficfsl.kernels import Array
from trafficfsl.models import enrolment, feedback, files, merging, predicting
from trafficfsl.models.data.events import Events
from trafficfsl.models.data.identities import IDENTITY_COLUMNS
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.data.support import Enrolment
from trafficfsl.models.expectation import Expectation
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Source, TrainingInputs
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition

READS_HELLO = (
    "This model reads the ClientHello's size, so it will miss these domains where ECH hides their "
    "names. Fit it with --ignore-hello, or fit them with --labels domain."
)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A trained method, and the classes that are enrolled in it. No call changes a model.

    `fit` and `load_model` make one. Its methods take `flows` as a frame, flow tables or captures,
    and `where` as an SQL condition or a Polars expression.
    """

    state: ModelState

    def __repr__(self) -> str:
        flows = len(self.state.enrolled)
        return f"Model({self.method!r}, {len(self.classes)} classes, {flows} flows)"

    @property
    def method(self) -> str:
        """The name of its method, such as "fingerprint"."""
        return self.state.base.method

    @property
    def classes(self) -> list[str]:
        """The names of the enrolled classes."""
        return list(self.state.classes)

    @property
    def extraction_options(self) -> dict[str, Any]:
        """The options under which `extract_flows` makes flows that this model accepts."""
        return self.state.settings.extraction_options()

    @property
    def false_alarms(self) -> float:
        """The share of unknown traffic that may get a name, unless `predict` is told another."""
        return self.state.false_alarms

    @property
    def expectation(self) -> Expectation:
        """What its held-out flows and background gave. It prints as text."""
        return self.state.calibration.expectation

    @property
    def enrolments(self) -> list[Enrolment]:
        """The batches in which its flows came, oldest first."""
        return self.state.support.listed_enrolments()

    @checked
    def enroll(
        self,
        flows: Any = None,
        replace: bool = False,
        label: str | None = None,
        *,
        labels: PathLike | None = None,
        where: Condition | None = None,
        background: Any = None,
        background_where: Condition | None = None,
        background_except: Condition | None = None,
    ) -> "Model":
        """Return a model that also knows the labelled `flows`, or has more background.

        Args:
            replace: Drop the classes that were enrolled so far.
            label, labels, where, background, background_where, background_except: As for `fit`.

        >>> model.enroll("home.pcap", label="web", where="client_ip = '192.168.1.34'").classes[-1]
        'web'
        """
        options = self.state.learner.options
        columns = {*self.state.learner.reader.requirements.columns, *IDENTITY_COLUMNS}
        inputs = TrainingInputs(
            flows, where, label, labels, background, background_where, background_except
        )
        if not getattr(options, "ignore_hello", True) and inputs.is_labelled_by_domain:
            warnings.warn(READS_HELLO, TrafficWarning, stacklevel=2)
        given = inputs.read(self.extraction_options, columns, options.max_flows, options.seed)
        return Model(enrolment.enroll(self.state, given, replace))

    @checked
    def adapt(
        self, flows: Any, all_known: bool = False, *, where: Condition | None = None
    ) -> "Model":
        """Return a model that has learned from unlabelled `flows`, where it can show a gain.

        Args:
            all_known: You vouch that nearly all of the flows are of its classes.
            where: Use only the flows that meet this condition.

        >>> adapted = model.adapt("morning.pcap")
        """
        from trafficfsl.models.unlabelled import adaptation  # SciPy takes a tenth of a second

        source = Source(flows, **self.extraction_options)
        return Model(adaptation.adapt(self.state, source, all_known, where).state)

    @checked
    def feedback(
        self, events: Events, wrong: str | Iterable[str] = (), right: str | Iterable[str] = ()
    ) -> "Model":
        """Return a model that has learned from alerts. `forget(batch=...)` undoes that.

        Args:
            events: The file that `watch` wrote, or the dicts that it yielded.
            wrong: The `event.id` of false alerts. Their flows never raise that class again.
            right: The `event.id` of true alerts. Their flows are enrolled.

        >>> model = trafficfsl.fit("examples/mqtt/mqtt-1.pcap.gz", label="mqtt")
        >>> events = list(trafficfsl.watch(model, "examples/mqtt", once=True))
        >>> alerts = [each["event"]["id"] for each in events if each["event"]["kind"] == "alert"]
        >>> model.feedback(events, right=alerts).enrolments[-1].origin
        'feedback'
        """
        return Model(feedback.with_feedback(self.state, events, wrong, right))

    @checked
    def merge(self, other: "Model", *more: "Model") -> "Model":
        """Return a model that also has the flows, background and feedback of `other` and `more`.

        >>> model.forget("ssh").merge(trafficfsl.fit("examples/ssh", label="ssh"))
        Model('fingerprint', 8 classes, 128 flows)
        """
        return Model(merging.merged([model.state for model in (self, other, *more)]))

    @checked
    def forget(
        self, labels: str | Iterable[str | int] = (), *, batch: int | None = None
    ) -> "Model":
        """Return a model without the classes `labels`, or without the enrolment numbered `batch`.

        >>> model.forget(["git", "ssh"])
        Model('fingerprint', 6 classes, 96 flows)
        """
        listed = [labels] if isinstance(labels, str) else [*map(str, labels)]
        return Model(enrolment.forget(self.state, listed, batch))

    @checked
    def rename(self, names: Mapping[Any, str | int]) -> "Model":
        """Return a model whose classes have new `names`. Those that get one name are merged.

        >>> model.rename({"https": "web", "http2": "web"})
        Model('fingerprint', 7 classes, 128 flows)
        """
        return Model(enrolment.rename(self.state, {old: str(new) for old, new in names.items()}))

    @checked
    def predict(
        self,
        flows: Any,
        by: str | None = None,
        explain: bool = False,
        *,
        context: bool = False,
        false_alarms: float | None = None,
        local: str | Sequence[Any] | None = None,
        where: Condition | None = None,
        named_only: bool = False,
    ) -> pl.DataFrame:
        """Return a row for each of the `flows`, in order. Its `prediction` is null if unknown.

        Args:
            by: Return a row for each "capture", "host", "activity" or "client" instead.
            explain: Add the enrolled flows and the sizes behind each row.
            context: Let a flow's neighbours in time inform its verdict.
            false_alarms: The share of unknown traffic that may get a name, if not the model's.
            local: For hosts, the site's networks, such as "10.0.0.0/8".
            where: Judge only the flows that meet this condition.
            named_only: Leave out the rows that have no class.

        >>> model.predict("office.pcap", by="host").select("host", "prediction").row(0)
        ('192.168.1.20', 'git')
        """
        request = predicting.Request(
            by, explain, context=context, false_alarms=false_alarms, local=local, where=where
        )
        source = Source(flows, **self.extraction_options)
        predictions = predicting.predictions_of(self.state, source, request).telling()
        frames = map(predicting.named_rows, predictions) if named_only else predictions
        return pl.concat(frames, how="diagonal_relaxed")

    @checked
    def embed(self, flows: Any) -> Array:
        """Return a float32 vector for each of the `flows`; zeros for one with no payload.

        >>> len(model.embed("office.pcap"))
        80
        """
        source = Source(flows, **self.extraction_options)
        parts = []
        for frame in source.read(self.state.learner.reader.columns).telling():
            learner = self.state.restricted_to(frame).learner
            vectors = learner.embed(learner.reader.read(frame))
            parts.append(vectors * has_payload(frame)[:, None])
        return np.concatenate(parts).astype(np.float32, copy=False)

    @checked
    def save(self, path: PathLike) -> None:
        """Write it to `path`, a file or URI, which may replace only another model.

        >>> model.save("copy.safetensors")
        """
        files.save_state(self.state, path)

    @staticmethod
    @checked
    def check_output(path: PathLike) -> None:
        """Raise now, before any long work, if `save` would refuse this `path`.

        >>> trafficfsl.Model.check_output("new.safetensors")
        """
        files.check_model_output(path)


@checked
def load_model(path: PathLike, device: str = "auto") -> Model:
    """Open the model at `path`, a file or URI. A network runs on `device`: auto, cpu or cuda.

    >>> trafficfsl.load_model("model.safetensors")
    Model('fingerprint', 8 classes, 128 flows)
    """
    return Model(files.load_state(path, device))
