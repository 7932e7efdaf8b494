"""Each part of the false-alarm rule, with a row of `open_world.py` and a patch that removes it."""

from unittest import mock

from trafficfsl.models.methods.fingerprint import evidence
from trafficfsl.models.verdicts import negatives, priors, rule

patch = mock.patch.object
NEVER = 1e9

ABLATIONS = {
    "the flow's length": ("iscx, 5 of 20 flows", patch(evidence, "PACKETS_POWER", 0)),
    "the class's size": (
        "20 apps, all their training captures",
        patch(evidence, "MEMBERS_POWER", 0),
    ),
    "the score for long flows": ("pages, 10 of 5 flows", patch(evidence, "HALFWAY_PACKETS", NEVER)),
    "lowering by classes": (
        "tunnelled, 20 of 3 flows",
        patch(negatives, "HALF_TRUSTED_CLASSES", NEVER),
    ),
    "the background's likeness": ("with IoT devices", patch(negatives, "_likeness", lambda *_: 1)),
    "lowering beside any background": (
        "with background",
        patch(priors, "_reach_beside_background", lambda *_: NEVER),
    ),
    "allowing for what a background lacks": (
        "with 4 apps, against the others",
        patch(priors, "WIDTHS_LACKING", 0),
    ),
    "raising by negatives": (
        "iot with twins, 15 of 2 captures",
        patch(rule, "lower_bound", lambda t: 0 * t[0]),
    ),
    "relatives": ("sites, 1 of 5 flows", patch(rule, "RELATIVES_SHARE", 0)),
}
