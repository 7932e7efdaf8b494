"""One safetensors file with JSON metadata and a checksum. Reading one runs nothing in it."""

import json
import zlib
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from trafficfsl.errors import TrafficError
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.files.packing import packed, unpacked
from trafficfsl.storage import Location, whole_or_nothing

FORMAT_VERSION = 3
METADATA_KEY = "trafficfsl"
LENGTH_BYTES = 8  # of the JSON header's length, with which a safetensors file starts
# The flows and the columns of each part of the support set. They are most of a large model.
FLOW_GROUPS = (
    ("flows", "enrolled"),
    ("background_flows", "background"),
    ("refuted_flows", "refuted"),
)
PACKED_GROUPS = {group for pair in FLOW_GROUPS for group in pair}
# A file may unpack to this much, so that a small one cannot ask for all the memory there is.
UNPACKED_BYTES_ALWAYS_ALLOWED = 256 << 20
UNPACKED_BYTES_A_BYTE = 200


class StoredModel(NamedTuple):
    description: dict[str, Any]
    groups: dict[str, Tensors]


def write_model(stored: StoredModel, target: Location) -> None:
    tensors = {
        f"{group}/{name}": np.require(array, requirements="C")
        for group, arrays in stored.groups.items()
        for name, array in (packed(arrays) if group in PACKED_GROUPS else arrays).items()
    }
    description = {"format_version": FORMAT_VERSION, **stored.description}
    description["checksum"] = checksum_of(description, tensors)
    with whole_or_nothing(target) as file:
        file.write(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(description)}))


def read_model(source: Location) -> StoredModel:
    content = source.read()
    length = int.from_bytes(content[:LENGTH_BYTES], "little")
    metadata = json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length]).get("__metadata__", {})
    if METADATA_KEY not in metadata:
        raise TrafficError(f"{source} is a safetensors file, but no model of trafficfsl.")
    description = json.loads(metadata[METADATA_KEY])
    if description["format_version"] > FORMAT_VERSION:
        raise TrafficError(
            f"{source} has format version {description['format_version']}, and this trafficfsl "
            f"reads up to {FORMAT_VERSION}. Upgrade trafficfsl: a newer one wrote it."
        )
    tensors = safetensors.numpy.load(content)
    room = UNPACKED_BYTES_ALWAYS_ALLOWED + UNPACKED_BYTES_A_BYTE * len(content)
    del content  # the tensors are copies
    if description.pop("checksum") != checksum_of(description, tensors):
        raise ValueError("its checksum is wrong")
    groups: dict[str, Tensors] = {}
    for key, array in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    for group in groups.keys() & PACKED_GROUPS:
        groups[group] = unpacked(groups[group], room)
        room -= sum(array.nbytes for array in groups[group].values())
    return StoredModel(description, groups)


def checksum_of(description: dict[str, Any], tensors: Tensors) -> int:
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
