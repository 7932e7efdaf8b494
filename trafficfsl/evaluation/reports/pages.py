"""The reports of `evaluate` and `inspect`."""

import collections
import dataclasses
import json
from collections.abc import Iterable

import numpy as np
import polars as pl

from trafficfsl.evaluation.few_shot import embedded_sample
from trafficfsl.evaluation.inspection import Inspection
from trafficfsl.evaluation.open_set_scores import CURVE_LEVELS
from trafficfsl.evaluation.record import citation
from trafficfsl.evaluation.reports import charts
from trafficfsl.evaluation.reports.page import Page
from trafficfsl.evaluation.reports.score_charts import charts_of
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

Sample = tuple[Learner, list[str], Examples]


def write_evaluation_page(result: Evaluation, target: Location) -> None:
    page = Page("Evaluation")
    page.add("p", f"{result.describe()}.")
    page.table(*result.rows())
    for text in (result.legend, *result.notes):
        page.add("p", text)
    page.add("p", citation(result.record))
    for chart in charts_of(result):
        page.chart(chart.title, chart.draw)
    if result.protocol.open_set:
        page.add("h2", "At each value of --false-alarms")
        page.table(
            ["Method", "Shots", "Test", "Unknown", "Asked for", "Recall", "Unknown named"],
            (
                [one.method, one.shots, one.test, one.unknown, f"{level:g}", *shares]
                for one in result.open_set_scores
                for level, *shares in zip(
                    CURVE_LEVELS, one.curve_known_named, one.curve_unknown_named
                )
            ),
        )
    page.add("h2", "Each class")
    classes = result.classes()
    classes = classes.select(column.name for column in classes if column.count())
    page.table(classes.columns, classes.rows())
    if result.tested_flows is not None:
        reader = FlowReader(common_settings(result.tested_flows))
        _add_sequences(page, *examples_of(result.tested_flows, reader))
    page.add("h2", "Record")
    page.add("p", "Saved as a file, this is what trafficfsl evaluate --repeat takes.")
    with page.scrolling():
        page.add("code", json.dumps(result.to_dict()))
    page.save(target)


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
            page.add("p", pitfall.keeps)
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
