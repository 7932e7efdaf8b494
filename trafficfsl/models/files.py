"""A model as one safetensors file with JSON metadata. Loading one runs nothing that is in it."""

import dataclasses
import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from trafficfsl import __version__
from trafficfsl.errors import TrafficError
from trafficfsl.models.capabilities import ChecksHead
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.methods.registry import new_learner, options_for
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.verdicts.calibration import Calibration
from trafficfsl.storage import (
    MODEL,
    Location,
    PathLike,
    kind_of,
    locate,
    shown,
    spare_other_kinds,
    whole_or_nothing,
)
from trafficfsl.table.settings import Settings

FORMAT_VERSION = 1
METADATA_KEY = "trafficfsl"
STORED_TYPES = {
    **dict.fromkeys(("offsets", "captures"), "<i8"),
    **dict.fromkeys(("sizes", "windows", "protocols", "labels"), "<i4"),
    **dict.fromkeys(("gaps", "views"), "<f4"),
}
LENGTH_BYTES = 8  # of the JSON header's length, with which a safetensors file starts


def check_model_output(path: PathLike) -> Location:
    spare_other_kinds(target := locate(path), MODEL, ".safetensors")
    return target


def is_model_file(path: PathLike) -> bool:
    return shown(path).endswith(".safetensors") or kind_of(locate(path)) == MODEL


def save_state(model: ModelState, path: PathLike) -> None:
    target, enrolled = check_model_output(path), model.enrolled
    groups = {
        "encoder": model.base.weights,
        "head": model.head,
        "calibration": model.calibration._asdict(),
        "flows": _packed({n: v for n, v in vars(enrolled.flows).items() if n != "names"}),
        "enrolled": _packed({"labels": enrolled.labels, "captures": enrolled.captures}),
    }
    tensors = {
        f"{group}/{name}": np.require(array, requirements="C")
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
    described = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "method": model.base.method,
        "options": dataclasses.asdict(model.learner.options) | {"device": "auto"},
        "settings": json.loads(model.settings.to_json()),
        "classes": model.classes,
        "trained_on": model.base.trained_on,
    }
    described["checksum"] = _checksum(described, tensors)
    with whole_or_nothing(target) as file:
        file.write(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(described)}))


def _packed(arrays: Tensors) -> Tensors:
    """Compress the enrolled flows, most of a large model, which keep their shapes beside them."""
    packed = {}
    for name, array in arrays.items():
        values = np.ascontiguousarray(array, STORED_TYPES[name])
        planes = (
            values.reshape(-1).view(np.uint8).reshape(-1, values.itemsize).T
        )  # like bytes together
        packed[name] = np.frombuffer(pa.compress(planes.tobytes(), "zstd", asbytes=True), np.uint8)
        packed[f"{name}.shape"] = np.array(array.shape, np.int64)
    return packed


def _unpacked(packed: Tensors) -> Tensors:
    arrays = {}
    for name in packed.keys() & STORED_TYPES:
        shape, kind = packed[f"{name}.shape"].tolist(), np.dtype(STORED_TYPES[name])
        with pa.CompressedInputStream(pa.py_buffer(packed[name]), "zstd") as stream:
            planes = np.frombuffer(stream.read(), np.uint8).reshape(kind.itemsize, -1)
        arrays[name] = planes.T.copy().view(kind).reshape(shape)
    return arrays


def _checksum(described: dict[str, Any], tensors: Tensors) -> int:
    checksum = zlib.crc32(json.dumps(described).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def load_state(path: PathLike, device: str = "auto") -> ModelState:
    source = locate(path)
    if not source.exists():
        raise TrafficError(f"{source} does not exist. Make a model with `trafficfsl fit`.")
    if kind_of(source) != MODEL:
        raise TrafficError(f"{source} is no model. Make one with `trafficfsl fit`.")
    content = source.read()
    try:
        length = int.from_bytes(content[:LENGTH_BYTES], "little")
        metadata = json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length]).get("__metadata__", {})
        if METADATA_KEY not in metadata:
            raise TrafficError(f"{source} is a safetensors file, but no model of trafficfsl.")
        described = json.loads(metadata[METADATA_KEY])
        if described["format_version"] > FORMAT_VERSION:
            raise TrafficError(
                f"{source} has format version {described['format_version']}, and this trafficfsl "
                f"reads up to {FORMAT_VERSION}. Upgrade trafficfsl: a newer one wrote it."
            )
        tensors = safetensors.numpy.load(content)
        if described.pop("checksum") != _checksum(described, tensors):
            raise ValueError("its checksum is wrong")
        return _assemble(described, tensors, device)
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, OSError) as error:
        cause = str(error)
    except safetensors.SafetensorError as error:
        cause = str(error)
    raise TrafficError(f"{source} is damaged ({cause[:100]}). Copy or fit it again.")


def _assemble(described: dict[str, Any], tensors: Tensors, device: str) -> ModelState:
    def group(name: str) -> Tensors:
        return {k.partition("/")[2]: v for k, v in tensors.items() if k.startswith(f"{name}/")}

    classes = [str(name) for name in described["classes"]]
    options = options_for(described["method"], described["options"] | {"device": device})
    settings = Settings.from_json(json.dumps(described["settings"]))
    learner = new_learner(described["method"], options, settings)
    if weights := group("encoder"):
        learner.restore(weights)
    stored, head = _unpacked(group("flows")), group("head")
    flows = Flows(**stored, names=np.empty((len(stored["protocols"]), 0), np.uint32))
    rows = _unpacked(group("enrolled"))
    enrolled = Examples(flows, rows["labels"], rows["captures"], len(classes))
    calibration = Calibration(**group("calibration"))
    # Compiled code checks no bounds, and anyone can write a file with a right checksum.
    lengths = np.diff(flows.offsets)
    if not (
        len(lengths) == len(flows) == len(enrolled) > 0
        and flows.offsets[0] == 0
        and flows.offsets[-1] == len(flows.sizes) == len(flows.gaps)
        and 0 <= lengths.min() <= lengths.max() <= settings.packets
        and 0 <= enrolled.labels.min() <= enrolled.labels.max() < len(classes)
        and len(calibration.thresholds) == len(classes)
    ):
        raise ValueError("its enrolled flows are inconsistent")
    if isinstance(learner, ChecksHead):
        learner.check_head(head, len(classes))
    if learner.score(head, flows.take(slice(1)), len(classes)).logits.shape != (1, len(classes)):
        raise ValueError("its head does not fit its classes")
    trained_on = {str(name): int(count) for name, count in described["trained_on"].items()}
    base = Base(described["method"], learner, weights, trained_on)
    return ModelState(base, classes, enrolled, head, calibration)
