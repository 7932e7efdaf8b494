"""Brings a model of an earlier format to the present one. Nothing else knows those formats.

A migration may leave out the head or the calibration, which are then fitted again.
"""

import numpy as np
import polars as pl

from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.identities import identities_of
from trafficfsl.models.data.support import NOBODY, Origin
from trafficfsl.models.files.container import StoredModel
from trafficfsl.models.files.validation import check_stored_series
from trafficfsl.models.methods.fingerprint.weights import upgraded_weights
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS
from trafficfsl.table.settings import MAX_PACKETS


def migrated(stored: StoredModel) -> StoredModel:
    for version, migration in MIGRATIONS.items():
        if stored.description["format_version"] <= version:
            stored = migration(stored)
    return stored


def _from_format_1(stored: StoredModel) -> StoredModel:
    """Format 1 had one enrolment, no background, and thresholds that kept 95% of known flows."""
    description, groups = stored
    count = len(groups["enrolled"]["labels"])
    flows = Flows(**groups["flows"], names=np.empty((count, 0), np.uint32))
    check_stored_series(flows, MAX_PACKETS)
    enrolled = groups["enrolled"] | {
        "weights": np.ones(count, np.float32),
        "identities": identities_of(flows, pl.DataFrame({"row": np.arange(count)})).numbers,
        "enrolments": np.ones(count, np.int32),
    }
    new_groups = {
        "encoder": groups.get("encoder", {}),
        "head": groups["head"],
        "flows": vars(flows),
        "enrolled": enrolled,
        "background_flows": vars(flows.take(slice(0))),
        "background": {name: values[:0] for name, values in enrolled.items()},
    }
    if description["method"] == "fingerprint":  # it had another head, and kept no views
        del new_groups["head"]
        description = description | {"settings": description["settings"] | {"view_scope": "series"}}
    added = {"retired": [], "enrolments": {"1": Origin.FIT}, "false_alarms": DEFAULT_FALSE_ALARMS}
    return _networks_of_format_1(StoredModel(description | added, new_groups))


def _networks_of_format_1(stored: StoredModel) -> StoredModel:
    """Format 1 had only the plain view encoder, and cosine heads without a norm for each class."""
    description, groups = stored
    options = description["options"] | {"view_encoder": "plain"}
    if "-classemb" in description["method"]:
        head = groups["head"] | {"log_scales": np.zeros_like(groups["head"]["weight"][..., :1])}
        groups = groups | {"head": head}
    return StoredModel(description | {"options": options}, groups)


def _from_format_2(stored: StoredModel) -> StoredModel:
    """Format 2 had another calibration, an index in the head, and no clients in the background."""
    description, old = stored
    groups = {name: tensors for name, tensors in old.items() if name not in ("calibration", "head")}
    if description["method"] != "fingerprint":  # whose head was another
        of_index = ("sizes_index_", "shortness")
        groups["head"] = {
            key: array for key, array in old["head"].items() if not key.startswith(of_index)
        }
    elif groups.get("encoder"):
        groups["encoder"] = upgraded_weights(groups["encoder"])
    for name in ("enrolled", "background"):
        count = len(groups[name]["labels"])
        places = dict.fromkeys(("clients", "servers", "starts", "ends"), np.full(count, NOBODY))
        groups[name] = groups[name] | places | {"is_superseded": np.zeros(count, bool)}
    flows = Flows(**groups["flows"])
    check_stored_series(flows, MAX_PACKETS)
    groups["refuted_flows"] = vars(flows.take(slice(0)))
    groups["refuted"] = {name: values[:0] for name, values in groups["enrolled"].items()}
    return StoredModel(description, groups)


MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
