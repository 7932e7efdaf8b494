"""What users need of a model beyond its few-shot score: pooling, rejection and robustness."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.metrics import f1_score, roc_auc_score

import trafficfsl
from trafficfsl.evaluation.metrics import calibration_error

IS_RIGHT = pl.col("nearest") == pl.col("label")


def draws(
    flows: pl.DataFrame, ways: int, shots: int, count: int
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield `shots` flows of `ways` classes, and whole other captures of every class."""
    random, classes = np.random.default_rng(0), flows["label"].unique().sort().to_numpy()
    for seed in range(count):
        place = pl.col("capture").hash(seed).rank("dense").over("label")
        pool = flows.filter(
            pl.col("label").is_in(random.choice(classes, ways, replace=False)), place > 12
        )
        support = pool.sample(fraction=1, shuffle=True, seed=seed).group_by("label").head(shots)
        yield support, flows.filter(place <= 12)


def rejection(
    model: trafficfsl.Model, flows: pl.DataFrame, shots: int, count: int = 60
) -> dict[str, float]:
    """Enrol five classes, and meet those and the others."""
    by_flow, by_capture, aurocs = [], [], []
    for support, queries in draws(flows, 5, shots, count):
        enrolled = model.enroll(support, replace=True)
        known = pl.col("label").is_in(enrolled.classes).alias("known")
        found = enrolled.predict(queries).with_columns(known)
        weight = 1 / found.select(pl.len().over("label")).to_series()
        aurocs.append(roc_auc_score(~found["known"], found["novelty"], sample_weight=weight))
        by_flow.append(found.sample(fraction=1, shuffle=True, seed=0).group_by("label").head(25))
        by_capture.append(enrolled.predict(queries, by="capture").with_columns(known))
    result = {"AUROC": float(np.mean(aurocs))}
    for unit, found in (("flows", pl.concat(by_flow)), ("captures", pl.concat(by_capture))):
        for name, part in (
            ("known", found.filter("known")),
            ("unknown", found.filter(~pl.col("known"))),
        ):
            result[f"{name} {unit} rejected"] = part["prediction"].is_null().mean()
        part = found.filter("known").select("confidence", IS_RIGHT.cast(pl.Float64))
        result[f"calibration error, {unit}"] = calibration_error(*part.to_numpy().T)
    return result


def whole_captures(
    model: trafficfsl.Model, flows: pl.DataFrame, count: int = 20
) -> dict[str, float]:
    """Enrol one capture of each class, and name each of the others."""
    found = []
    for seed in range(count):
        is_enrolled = pl.col("capture").hash(seed).rank("dense").over("label") == 1
        enrolled = model.enroll(flows.filter(is_enrolled), replace=True)
        verdicts = enrolled.predict(flows.filter(~is_enrolled), by="capture")
        rejected = (
            result["prediction"].is_null().mean()
            for result in (verdicts, enrolled.predict(flows.filter(~is_enrolled)))
        )
        found.append((verdicts.select(IS_RIGHT.mean()).item(), *rejected))
    return dict(
        zip(("captures named", "captures rejected", "flows rejected"), np.mean(found, axis=0))
    )


def newcomer(
    model: trafficfsl.Model, known: pl.DataFrame, flows: pl.DataFrame, count: int = 24
) -> dict[str, float]:
    """Add one class of five flows. `known` are unseen flows of the model's own classes."""
    found = []
    for support, queries in draws(flows, 1, 5, count):
        enrolled, own = (
            model.enroll(support),
            queries.filter(pl.col("label") == support["label"][0]),
        )
        new = enrolled.predict(own).select(IS_RIGHT.mean()).item()
        verdicts = enrolled.predict(own, by="capture")
        captures = (verdicts["prediction"] == verdicts["label"]).sum() / len(verdicts)
        found.append((new, captures, enrolled.predict(known).select(IS_RIGHT.mean()).item()))
    names = ("its flows named", "its captures named", "the others' accuracy after")
    before = model.predict(known).select(IS_RIGHT.mean()).item()
    return {"the others' accuracy before": before, **dict(zip(names, np.mean(found, axis=0)))}


def resegmented(flows: pl.DataFrame, segment: int, joined_from: int) -> pl.DataFrame:
    """Join each packet of at least `joined_from` bytes to the next, and cut again at `segment`."""
    changed = []
    for packets in flows.select("sizes", "directions", "gaps").iter_rows():
        messages, goes_on = [], False
        for size, direction, gap in zip(*packets):
            if goes_on and direction == messages[-1][1]:
                messages[-1][0] += size
            else:
                messages.append([size, direction, gap])
            goes_on = size >= joined_from
        cut = [
            (min(segment, size - at), direction, 0.0 if at else gap)
            for size, direction, gap in messages
            for at in range(0, size, segment)
        ]
        changed.append([list(values) for values in zip(*cut)])
    return flows.with_columns(
        pl.DataFrame(changed, flows.select("sizes", "directions", "gaps").schema, orient="row")
    )


def other_networks(
    model: trafficfsl.Model, flows: pl.DataFrame, count: int = 100
) -> dict[str, float]:
    """Return the 5-shot macro-F1 with the queries as captured, and as other links cut them."""
    flows = flows.with_row_index("row")
    networks = {
        "as captured": flows,
        "segments of 536": resegmented(flows, 536, 1300),
        "segments of 1,200": resegmented(flows, 1200, 1300),
        "full segments merged": resegmented(flows, 65535, 1300),
        "whole bursts merged": resegmented(flows, 65535, 0),
    }
    found = {name: [] for name in networks}
    for support, queries in draws(flows, 5, 5, count):
        enrolled = model.enroll(support, replace=True)
        asked = queries.filter(pl.col("label").is_in(enrolled.classes))
        rows = asked.sample(fraction=1, shuffle=True, seed=0).group_by("label").head(20)["row"]
        for name, version in networks.items():
            result = enrolled.predict(version[rows])
            found[name].append(f1_score(result["label"], result["nearest"], average="macro"))
    return {name: float(np.mean(values)) for name, values in found.items()}
