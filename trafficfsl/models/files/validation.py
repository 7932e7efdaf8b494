"""Checks all that a file gave. Kernels check no bounds, and anyone can write a right checksum."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import ChecksHead
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.names import HashedName
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import STORED_VIEWS
from trafficfsl.models.data.support import StoredFlows, SupportSet
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS


def check_finite(tensors: Tensors) -> None:
    for name, values in tensors.items():
        _require(values.dtype.kind != "f" or np.isfinite(values).all(), f"{name} is not finite")


def check_support(support: SupportSet, reader: FlowReader) -> None:
    classes = support.classes
    _require(0 < len(classes) == len({*classes}), "its classes are not distinct")
    for stored, labels in (
        (support.members, classes),
        (support.background, ["", *support.retired]),
        (support.refuted, classes),
    ):
        _check_stored(stored, reader)
        _require(_are_within(stored.labels, 0, len(labels) - 1), "a flow's class is not there")
        _require(np.isin(stored.enrolments, [*support.enrolments]).all(), "an enrolment is missing")
    _require(len(np.unique(support.members.labels)) == len(classes), "a class has no flows")


def check_stored_series(flows: Flows, longest: int) -> None:
    packets = len(flows.sizes)
    _require(len(flows.offsets) == len(flows) + 1, "its flows and series differ in number")
    _require(flows.offsets[0] == 0, "its first series is cut")
    _require(flows.offsets[-1] == packets == len(flows.gaps), "its last series is cut")
    _require(len(flows.windows) in (0, packets), "its windows are cut")
    _require(_are_within(flows.offsets, 0, packets), "a series is out of range")
    _require(_are_within(np.diff(flows.offsets), 0, longest), "a series is too long")


def check_head(head: Tensors, learner: Learner, support: SupportSet) -> None:
    class_count = len(support.classes)
    check_finite(head)
    if isinstance(learner, ChecksHead):
        learner.check_head(head, class_count)
    logits = learner.score(head, support.members.flows.take(slice(1)), class_count).logits
    _require(logits.shape == (1, class_count), "its head does not fit its classes")
    _require(not np.isnan(logits).any(), "its head gives no scores")


def _check_stored(stored: StoredFlows, reader: FlowReader) -> None:
    flows = stored.flows
    check_finite(vars(flows) | stored.columns)
    for name, shape in _shapes(flows, reader).items():
        _require(vars(flows)[name].shape == shape, f"{name} has the wrong shape")
    for name, values in stored.columns.items():
        _require(values.shape == (len(flows),), f"{name} has the wrong shape")
    check_stored_series(flows, reader.settings.packets)
    _require(_are_within(flows.sizes, 1 - 2**31, 2**31), "a size is out of range")
    _require(_are_within(flows.gaps, 0, np.inf), "a gap is negative")
    _require(_are_within(stored.weights, 0, 1), "a weight is out of range")


def _shapes(flows: Flows, reader: FlowReader) -> dict[str, tuple[int, ...]]:
    packets = len(flows.sizes)
    return {
        "offsets": (len(flows) + 1,),
        "sizes": (packets,),
        "gaps": (packets,),
        "windows": (packets if "tcp_windows" in reader.reads else 0,),
        "protocols": (len(flows),),
        "views": (len(flows), len(VIEWS) if STORED_VIEWS in reader.reads else 0, VIEW_WIDTH),
        "names": (len(flows), len(HashedName) if "names" in reader.reads else 0),
    }


def _are_within(values: Array, least: float, most: float) -> bool:
    return len(values) == 0 or bool(least <= values.min().item() and values.max().item() <= most)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
