"""The reports of `evaluate` and `inspect`."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.few_shot import embedded_sample
from trafficfsl.evaluation.inspection import Inspection
from trafficfsl.evaluation.reports import charts
from trafficfsl.evaluation.reports.open_set import add_open_set
from trafficfsl.evaluation.reports.page import Page
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.reader import FlowReader, has_payload
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import DEFAULT_METHOD, new_learner, options_for
from trafficfsl.storage import Location
from trafficfsl.table.reading import settings_in
from trafficfsl.table.sampling import sample_classes

SHOWN_PACKETS = 20
SPELLED_PACKETS = 6
SEQUENCES_A_CLASS = 3
FLOWS_A_CLASS = 300
DETAILED_METHODS = 3

Sample = tuple[Learner, list[str], Examples]


def write_evaluation_page(result: Evaluation, target: Location) -> None:
    page = Page("Evaluation")
    page.add("p", f"{result.describe()}.")
    page.table(*result.rows())
    for text in (result.legend, *result.notes):
        page.add("p", text)
    add_findings = add_open_set if result.protocol.open_set else _add_scores
    add_findings(page, result)
    page.save(target)


def _add_scores(page: Page, result: Evaluation) -> None:
    scores = result.scores
    if result.protocol.closed_set:
        values, margins = np.array([(s.macro_f1, s.macro_f1_margin) for s in scores]).T
        page.chart("Scores", charts.bars, [s.method for s in scores], values, "Macro-F1", margins)
    else:
        page.chart("Score against shots", charts.scores_by_shots, scores)
    most = "" if result.protocol.closed_set else f", {result.protocol.shots[-1]}-shot"
    page.chart(f"Calibration{most}, with its expected error", charts.calibration, result.details)
    last_score = {score.method: score.macro_f1 for score in scores}
    ranked = sorted(result.details, key=lambda method: -last_score[method])
    f1s = {method: metrics.scores_of(result.details[method].confusion)[0] for method in ranked}
    classes = result.details[ranked[0]].classes
    page.chart(
        f"F1 of each class{most}: {ranked[0]}",
        charts.bars,
        classes,
        np.nan_to_num(f1s[ranked[0]]),
        "F1",
    )
    page.table(["Class", *ranked], zip(classes, *(f1.tolist() for f1 in f1s.values())))
    for method in ranked[:DETAILED_METHODS]:
        detail = result.details[method]
        page.chart(f"Confusion{most}: {method}", charts.confusion_matrix, detail)
        mapped = detail.embeddings, detail.embedded_labels
        page.chart(f"Embeddings, by t-SNE: {method}", charts.embedding_map, classes, *mapped)
    assert result.tested_flows is not None
    reader = FlowReader(common_settings(result.tested_flows))
    _add_sequences(page, *examples_of(result.tested_flows, reader))


def sample_of(frames: Iterable[pl.DataFrame]) -> Sample | None:
    """Return some flows of each class, with the default method, untrained, to map them."""
    usable = (frame.filter(has_payload(frame), pl.col("label").is_not_null()) for frame in frames)
    if (flows := sample_classes(usable, FLOWS_A_CLASS, 0, quietly=True)).is_empty():
        return None
    settings = dataclasses.replace(
        settings_in(flows)[0], view_scope="series", unknown=("protocol", "times")
    )
    learner = new_learner(DEFAULT_METHOD, options_for(DEFAULT_METHOD, {}), settings)
    return learner, *examples_of(flows, learner.reader)


def write_inspection_page(
    name: str, found: Inspection, sample: Sample | None, target: Location
) -> None:
    page = Page(name)
    page.table([], found.facts.items())
    if found.pitfalls:
        page.add("h2", "What would spoil a model")
    for pitfall in found.pitfalls:
        page.add("p", f"{pitfall.finding} {pitfall.remedy}")
        if pitfall.where:
            page.add("code", pitfall.option)
    by_class, *others = found.listings
    if by_class.rows:
        names = [row[0] or "(no label)" for row in by_class.rows]
        counts = np.array([row[1] for row in by_class.rows])
        page.chart(by_class.title, charts.bars, names, counts, by_class.header[1])
        page.table(by_class.header, by_class.rows)
    for listing in others:
        page.add("h2", listing.title)
        page.table(listing.header, listing.rows)
    if sample:
        learner, classes, examples = sample
        page.chart(
            "Embeddings, by t-SNE",
            charts.embedding_map,
            classes,
            *embedded_sample(learner, examples),
        )
        _add_sequences(page, classes, examples)
    page.save(target)


def _typical_series(sizes: Array) -> Array:
    """Return the flow nearest the median, which itself may be no flow at all.

    Flows count by their packets, since most of a class's flows may be two-packet look-ups.
    """
    lengths = np.count_nonzero(sizes, axis=1)
    sizes = sizes[lengths >= np.median(lengths.repeat(lengths.clip(min=1)))]
    scaled = np.arcsinh(sizes / 50)
    return np.asarray(sizes[np.abs(scaled - np.median(scaled, axis=0)).sum(axis=1).argmin()])


def _add_sequences(page: Page, classes: list[str], examples: Examples) -> None:
    examples = examples.take(examples.sample_rows(FLOWS_A_CLASS, np.random.default_rng(0)))
    sizes = examples.flows.padded(examples.flows.sizes, SHOWN_PACKETS).astype(np.int64)
    typical = []
    rows = []
    for name, own in zip(classes, examples.rows_by_class()):
        typical.append(_typical_series(sizes[own]))
        openings = (
            " ".join(str(size) for size in row if size)
            for row in sizes[own, :SPELLED_PACKETS].tolist()
        )
        common = collections.Counter(openings).most_common(SEQUENCES_A_CLASS)
        rows += [(name, opening, f"{count / len(own):.0%}") for opening, count in common]
    page.chart("Typical size sequences", charts.typical_sizes, classes, np.array(typical))
    page.table(["Class", "Most common openings", "Share of its flows"], rows)
