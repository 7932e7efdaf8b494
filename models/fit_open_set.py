"""Fits the coefficients of the open-set score, and the null distribution that the package ships.

python models/fit_open_set.py KIND=TABLE... [-o FILE] [--held-out FOLDER]

Each TABLE is labelled flows, and tables of one KIND are left out together: the figures that this
prints for a kind come from coefficients that were fitted on the other kinds alone.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy import optimize, special

import trafficfsl
from trafficfsl.models.openset import score
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS
from trafficfsl.models.scoring import judge_frame

FORMS = {
    "fixed_scale": {
        "short": ("one", "log_match", "log_lead", "log_opening"),
        "long": ("one", "z", "evidence", "few_classes", "few_flows"),
        "gate": ("one", "log_packets"),
    },
    "any_scale": {
        "short": ("one", "log_match", "log_lead", "log_opening"),
        "long": ("one", "z", "log_match", "log_lead", "few_classes"),
        "gate": ("one", "log_packets"),
    },
}
METHODS = {"fixed_scale": "fingerprint", "any_scale": "bag-of-sizes"}
START = {("short", "log_match"): 1, ("long", "z"): 1, ("gate", "log_packets"): 1}
FALSE_ALARM_COST = 4  # in known flows that are missed
# Of the generalised cross-entropy (Zhang and Sabuncu, 2018). Many unknown flows equal an enrolled
# one, and under the plain cross-entropy those would decide the fit.
ROBUSTNESS = 0.7
PENALTY = 3e-4
# The unknown flows here are all of the enrolled kind. In the field, this share is taken to be.
NEAR_SHARE = 0.65
LEVELS = (0.8, 0.5, 0.3, 0.2, 0.1, 0.06, 0.04, 0.02, 0.01, 0.005, 0.002)
WAYS = (1, 2, 4, 8, 3, 16)
LABEL = pl.col("label")
CAPTURE = pl.col("capture")


def usable(path: str) -> pl.DataFrame:
    is_captures = Path(path).is_dir()
    flows = trafficfsl.extract_flows(path) if is_captures else trafficfsl.import_flows(path)
    flows = flows.filter(~pl.col("chatter")) if "chatter" in flows.columns else flows
    flows = flows.filter(pl.col("sizes").list.len() > 0, LABEL.is_not_null())
    flows = flows.filter(LABEL.rank("dense") <= 40, CAPTURE.rank("dense").over("label") <= 30)
    return flows.filter(CAPTURE.n_unique().over("label") >= 3).sample(
        fraction=1, shuffle=True, seed=0
    )


def draws(flows: pl.DataFrame, count: int) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield some captures of a few classes, and flows of other captures of all classes."""
    random = np.random.default_rng(1000)
    is_thin = len(flows) < 4 * flows.select("label", "capture").n_unique()
    place_in_class = pl.int_range(pl.len()).over("label")
    for number in range(count):
        names = random.permutation(flows["label"].unique().sort().to_list()).tolist()
        is_known = LABEL.is_in(names[: min(WAYS[number % len(WAYS)], len(names) // 2)])
        captures = random.permutation(flows["capture"].unique().sort().to_list()).tolist()
        places = CAPTURE.replace_strict(captures, range(len(captures))).rank("dense").over("label")
        drawn = flows.with_columns(place=places)
        taught = random.choice([2, 3, 3, 5, 10] if is_thin else [1, 1, 2, 3, 6])
        is_early = pl.col("place") <= (pl.max("place").over("label") * 2 // 3).clip(1, taught)
        support = drawn.filter(is_known, is_early).filter(
            place_in_class < random.choice([10, 60, 150])
        )
        queries = drawn.filter(~is_early | ~is_known)
        yield support, queries.filter(place_in_class < 600 // len(names))


def features_of(support: pl.DataFrame, queries: pl.DataFrame, method: str) -> pl.DataFrame:
    """Each side of a draw weighs 1 in all, and each of its classes alike."""
    label = support["label"][0] if support["label"].n_unique() == 1 else None
    state = trafficfsl.fit(support, method, label=label).state
    measures = judge_frame(state, queries).judgement.measures
    features = state.calibration.scorer.features(measures)
    is_known = LABEL.is_in(state.classes)
    return queries.select(
        is_known=is_known,
        is_right=pl.Series(state.classes).gather(measures.nearest) == LABEL,
        weight=1 / pl.len().over("label") / LABEL.n_unique().over(is_known),
        **{name: pl.lit(values, pl.Float64) for name, values in features.items()},
    )


def blended(short: np.ndarray, long: np.ndarray, gate: np.ndarray) -> np.ndarray:
    return short + special.expit(gate) * (long - short)


def fitted(rows: pl.DataFrame, forms: dict[str, tuple[str, ...]]) -> dict:
    fitted_rows = rows.filter(pl.col("is_right") | ~pl.col("is_known"))
    names = sorted({name for form in forms.values() for name in form})
    features = fitted_rows.select(names).to_numpy()
    is_one = np.array(names) == "one"
    means = np.where(is_one, 0, features.mean(axis=0))
    scales = np.where(is_one, 1, features.std(axis=0))
    standard = (features - means) / scales
    signs = np.where(fitted_rows["is_known"], 1, -1)
    weights = fitted_rows["weight"].to_numpy() * np.where(signs > 0, 1, FALSE_ALARM_COST)
    weights /= weights.sum()
    is_used = np.array([[name in form for form in forms.values()] for name in names])

    def matrix(parameters: np.ndarray) -> np.ndarray:
        filled = np.zeros(is_used.shape)
        filled[is_used] = parameters
        return filled

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        short, long, gate = (standard @ matrix(parameters)).T
        right = special.expit(signs * blended(short, long, gate))
        share = special.expit(gate)
        slopes = np.column_stack([1 - share, share, share * (1 - share) * (long - short)])
        slopes *= (-weights * right**ROBUSTNESS * (1 - right) * signs)[:, None]
        value = (
            weights @ (1 - right**ROBUSTNESS) / ROBUSTNESS + PENALTY * parameters @ parameters / 2
        )
        return value, (standard.T @ slopes)[is_used] + PENALTY * parameters

    start = np.array([[START.get((form, name), 0) for form in forms] for name in names], float)
    found = matrix(optimize.minimize(loss, start[is_used], jac=True, method="L-BFGS-B").x)
    found /= scales[:, None]
    found[is_one] -= means @ found
    coefficients = {
        form: {name: round(float(column[names.index(name)]), 3) for name in forms[form]}
        for form, column in zip(forms, found.T)
    }
    return coefficients | null_of(rows.filter(~pl.col("is_known")), coefficients)


def scores_of(rows: pl.DataFrame, coefficients: dict) -> np.ndarray:
    forms = (coefficients[form] for form in ("short", "long", "gate"))
    return blended(*(rows.select(list(form)).to_numpy() @ list(form.values()) for form in forms))


def null_of(unknown: pl.DataFrame, coefficients: dict) -> dict[str, list[float]]:
    """Return quantiles of the unknown flows' scores. Past the last, the tail keeps its slope."""
    scores = scores_of(unknown, coefficients)
    weights = unknown["weight"].to_numpy()
    points = np.quantile(scores, 1 - np.array(LEVELS), weights=weights, method="inverted_cdf")
    slope = (points[-1] - points[-4]) / np.log10(LEVELS[-4] / LEVELS[-1])
    return {
        "null_scores": np.round([scores.min(), *points, points[-1] + 6 * slope], 3).tolist(),
        "null_p_values": [1, *(round(NEAR_SHARE * level, 12) for level in (*LEVELS, 2e-9))],
    }


def rates(rows: pl.DataFrame, coefficients: dict) -> tuple[float, float]:
    """Return the shares of known flows that are named right, and of unknown ones that are named."""
    log_p_values = np.log(coefficients["null_p_values"])
    log_p_values = np.interp(
        scores_of(rows, coefficients), coefficients["null_scores"], log_p_values
    )
    rows = rows.with_columns(is_named=log_p_values <= np.log(DEFAULT_FALSE_ALARMS))
    weight = pl.col("weight")
    known = (weight * (pl.col("is_named") & pl.col("is_right"))).sum() / (
        weight * pl.col("is_known")
    ).sum()
    unknown = weight * ~pl.col("is_known")
    return rows.select(
        known=known, unknown=(unknown * pl.col("is_named")).sum() / unknown.sum()
    ).row(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="KIND=TABLE")
    parser.add_argument(
        "-o", "--output", default=Path(score.__file__).with_name("coefficients.json")
    )
    parser.add_argument("--held-out", type=Path, help="gets the coefficients without each kind")
    parser.add_argument("--draws", type=int, default=24)
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    parts = []
    for kind, path in (table.split("=") for table in given.tables):
        for support, queries in draws(usable(path), given.draws):
            for scale, method in METHODS.items():
                if scale == "fixed_scale" or support["label"].n_unique() > 1:
                    rows = features_of(support, queries, method)
                    parts.append(rows.with_columns(kind=pl.lit(kind), scale=pl.lit(scale)))
    everything = pl.concat(parts)

    def fitted_on(rows: pl.DataFrame) -> dict:
        return {scale: fitted(rows.filter(scale=scale), forms) for scale, forms in FORMS.items()}

    Path(given.output).write_text(json.dumps(fitted_on(everything), indent=1) + "\n")
    print("Left out: known named right and unknown named, for", " and ".join(METHODS.values()))
    for kind in everything["kind"].unique(maintain_order=True):
        blind = fitted_on(everything.filter(pl.col("kind") != kind))
        found = (rates(everything.filter(kind=kind, scale=scale), blind[scale]) for scale in FORMS)
        print(f"{kind:12}", *(f"{known:.3f} {unknown:.3f} " for known, unknown in found))
        if given.held_out:
            (given.held_out / f"{kind}.json").write_text(json.dumps(blind))


if __name__ == "__main__":
    main()
