"""Puts into a report what reading and decoding found out about each file."""

from collections.abc import Sequence

import numpy as np

from trafficfsl.extract.layers.steps import OUTCOME_NAMES, Step
from trafficfsl.extract.reading.chunks import Findings
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.extract.report import Report
from trafficfsl.kernels import Array

NOTABLE_SHARE = 0.2  # of a file's frames; a tag in one direction is on a third or more


def frames_by_outcome(counts: Array) -> dict[str, int]:
    named = dict(zip(OUTCOME_NAMES, counts.tolist()))
    named["not_ip"] += named.pop("unknown_ether_type")
    return {outcome: count for outcome, count in named.items() if count}


def account(
    sources: Sequence[CaptureFile], tallies: Array, findings: Findings, report: Report
) -> None:
    """This adds to `findings` the files of which no frame has a known link type."""
    counts = tallies["frames"]
    totals = counts.sum(axis=1)
    report.frames.update(frames_by_outcome(counts.sum(axis=0)))
    unsupported = counts[:, Step.UNSUPPORTED_LINK_TYPE]
    for number in np.flatnonzero(unsupported).tolist():
        kind = f"link type {tallies['link_type'][number]}, which is not supported"
        if unsupported[number] == totals[number]:
            findings.failures.setdefault(number, f"has {kind}")
        else:
            report.warnings.append(
                f"{sources[number]} has {unsupported[number]:,} frames of {kind}."
            )
    unknown = counts[:, Step.UNKNOWN_ETHER_TYPE]
    for number in np.flatnonzero(unknown > NOTABLE_SHARE * totals).tolist():
        report.warnings.append(
            f"{sources[number]} has {unknown[number]:,} of {totals[number]:,} frames with an "
            f"unknown EtherType, such as 0x{tallies['ether_type'][number]:04x}. They are skipped. "
            "If that is a switch's tag round IP packets, capture without it."
        )
    report.warnings += [f"{sources[number]} {text}." for number, text in findings.warnings.items()]
    for number, text in sorted(findings.failures.items()):
        report.failures[sources[number].name] = f"{sources[number]} {text}."
    report.files_ignored = len(findings.ignored)
    report.files_done = len(sources) - len(findings.ignored) - len(findings.failures)
