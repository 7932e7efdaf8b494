"""What users need of the default method beyond its few-shot score."""

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

from trafficfsl.models.data.labelled import examples_of

SHOTS = 5
QUERIES = 20
ASKED_CAPTURES = 12  # of each class
FULL_SEGMENT = 1300
LARGEST_PACKET = 65535


def draws(flows, ways, count):
    """Yield five flows of each of `ways` classes, and other captures of those."""
    random = np.random.default_rng(0)
    classes = flows["label"].unique().sort().to_numpy()
    for seed in range(count):
        chosen = flows.filter(pl.col("label").is_in(random.choice(classes, ways, replace=False)))
        is_asked = pl.col("capture").hash(seed).rank("dense").over("label") <= ASKED_CAPTURES
        yield some_of_each(chosen.filter(~is_asked), SHOTS, seed), chosen.filter(is_asked)


def some_of_each(flows, count, seed):
    return flows.filter(pl.int_range(pl.len()).shuffle(seed).over("label") < count)


def nearest(learner, head, classes, flows):
    logits = learner.score(head, learner.reader.read(flows), len(classes)).logits
    return np.array(classes)[logits.argmax(axis=1)]


def recut(packets, segment, joined_from):
    """Join each packet of at least `joined_from` bytes to the next, and cut again at `segment`."""
    messages = []
    goes_on = False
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
    return [list(values) for values in zip(*cut)]


def resegmented(flows, segment, joined_from):
    series = flows.select("sizes", "directions", "gaps")
    changed = [recut(packets, segment, joined_from) for packets in series.iter_rows()]
    return flows.with_columns(pl.DataFrame(changed, series.schema, orient="row"))


def other_networks(model, flows, count=100):
    """Return the 5-shot macro-F1 with the queries as captured, and as other links cut them."""
    learner = model.state.learner
    flows = flows.with_row_index("row")
    networks = {
        "as captured": flows,
        "segments of 536": resegmented(flows, 536, FULL_SEGMENT),
        "segments of 1,200": resegmented(flows, 1200, FULL_SEGMENT),
        "full segments merged": resegmented(flows, LARGEST_PACKET, FULL_SEGMENT),
        "whole bursts merged": resegmented(flows, LARGEST_PACKET, 0),
    }
    found = {name: [] for name in networks}
    for support, queries in draws(flows, 5, count):
        classes, examples = examples_of(support, learner.reader)
        head = learner.fit_head(examples)
        asked = some_of_each(queries, QUERIES, seed=0)
        for name, version in networks.items():
            said = nearest(learner, head, classes, version[asked["row"]])
            found[name].append(f1_score(asked["label"], said, average="macro"))
    return {name: float(np.mean(values)) for name, values in found.items()}
