"""Tables IV to VI and figure 2 of "Many or few samples?", in balanced accuracy.

    python models/second_paper.py mirage.parquet appclassnet.parquet

Any table of about 40 classes can stand in for the first, and of about 500 for the second.
"""

from collections.abc import Iterable

from recipe import Experiment, print_table
from second_paper_data import Accuracy, DataSet
from second_paper_monolithic import MonolithicStudy

# The paper's figures, for its first data set and then its second.
TABLE_IV = {
    ("random-forest", "max_depth", None): ((86.3, 83.3, 96.8), (66.7, 56.0, 95.9)),
    ("random-forest", "max_depth", 10): ((57.6,), (8.7,)),
    ("random-forest", "max_depth", 30): ((86.3,), (52.6,)),
    ("monolithic", "network", "cnn2"): ((79.7, 74.5, 84.4), (83.9, 76.2, 91.3)),
    ("monolithic", "network", "cnn4"): ((79.8, 73.4, 84.9), (84.6, 75.1, 91.9)),
}
TABLE_V = {
    "baseline": ((60.2, 72.6, 82.3, 86.1, 88.7), (77.3, 85.4, 90.1, 91.5, 93.0)),
    "baseline-classemb": ((60.0, 70.8, 79.0, 82.2, 84.5), (76.5, 84.4, 89.2, 91.4, 92.3)),
    "baseline-lr": ((65.5, 75.3, 82.4, 85.9, 88.0), (77.4, 84.0, 88.8, 90.5, 91.8)),
    "baseline-nn": ((65.5, 77.1, 86.4, 90.3, 92.8), (76.9, 84.8, 90.2, 92.3, 93.8)),
    "rfs-distill-lr": ((64.6, 75.1, 82.9, 86.1, 88.5), (77.1, 83.7, 88.7, 90.6, 92.1)),
    "rfs-distill-nn": ((64.9, 77.4, 86.8, 90.1, 92.5), (76.7, 85.0, 89.8, 92.5, 93.8)),
    "maml-cnn": ((57.1, 65.2, 70.7, 73.9, 74.0), (61.9, 72.6, 75.6, 77.5, 78.3)),
    "protonet-cnn": ((62.6, 67.1, 69.9, 70.7, 72.1), (69.9, 77.8, 80.3, 81.1, 81.9)),
    "relationnet": ((54.3, 58.7, 57.7, 63.0, 61.6), (68.7, 72.2, 77.2, 78.5, 75.1)),
    "simclr": ((64.0, 74.6, 79.3, 80.9, 81.5), (77.9, 86.7, 91.1, 91.2, 91.7)),
    "supcon": ((64.7, 77.6, 86.6, 90.1, 91.0), (81.7, 89.3, 91.7, 92.0, 93.3)),
    "simclr-classemb": ((62.8, 76.5, 86.9, 89.9, 91.0), (78.3, 84.7, 92.1, 92.4, 93.4)),
    "supcon-classemb": ((66.4, 77.7, 87.0, 90.3, 91.9), (81.1, 89.6, 93.8, 95.2, 95.9)),
}
TABLE_VI = {"baseline-tl": (86.6, 95.5, 78.7), "baseline-classemb-tl": (82.9, 94.7, 71.1)}
REFERENCES = ("input-nn", "random-forest", "fingerprint")
# A method for each encoder whose silhouette is measured.
ENCODERS = ("baseline", "baseline-classemb", "rfs-distill-nn", "simclr", "supcon", "protonet-cnn")
FIGURE_METHODS = ("protonet-cnn", "baseline-nn")
SHORT_TEST_WAYS = (2, 4, 8)
SHORT_MOST_EPISODE_WAYS = 32
PARTS = ("table5", "silhouettes", "table6", "figure2", "table4")


def chosen(experiment: Experiment, methods: Iterable[str]) -> list[str]:
    return [method for method in methods if method in experiment.given.methods]


def percent(accuracy: Accuracy) -> str:
    return f"{100 * accuracy.mean:.1f}"


def with_interval(accuracy: Accuracy, published: float | None = None) -> str:
    own = f"{percent(accuracy)} ± {100 * accuracy.margin:.1f}"
    return own if published is None else f"{own} ({published})"


def print_table_5(data: DataSet, number: int) -> None:
    rows = []
    for method in chosen(data.experiment, [*TABLE_V, *REFERENCES]):
        found = [data.accuracy(method, shots) for shots in data.shots]
        cells = [percent(accuracy) for accuracy in found]
        if method in TABLE_V:
            cells = [f"{own} ({paper})" for own, paper in zip(cells, TABLE_V[method][number])]
        widest = max(accuracy.margin for accuracy in found)
        rows.append([f"`{method}`", *cells, f"{100 * widest:.1f}"])
    header = ["Method", *(f"{shots}-shot" for shots in data.shots), "± at most"]
    print_table(f"Table V on {data.name} (and the paper's)", header, rows)


def print_silhouettes(first: DataSet, second: DataSet) -> None:
    rows = [
        [f"`{method}`", first.silhouette(method), second.silhouette(method)]
        for method in chosen(first.experiment, ENCODERS)
    ]
    print_table("Silhouettes of the test classes", ["Encoder of", first.name, second.name], rows)


def print_table_6(first: DataSet, second: DataSet) -> None:
    rows = []
    for method in chosen(first.experiment, TABLE_VI):
        found = [
            first.accuracy(method, first.shots[-1]),
            second.accuracy(method, second.shots[-1]),
            second.accuracy(method, first.shots[-1], target=first),
        ]
        rows.append([f"`{method}`", *map(with_interval, found, TABLE_VI[method])])
    header = ["Method", first.name, second.name, f"{second.name} → {first.name}"]
    print_table("Table VI (and the paper's)", header, rows)


def print_figure_2(data: DataSet) -> None:
    shots = data.shots[-1]
    test_ways = data.setting.figure_test_ways if data.is_paper else SHORT_TEST_WAYS
    test_ways = tuple(ways for ways in test_ways if ways <= len(data.test))
    rows = []
    for method in chosen(data.experiment, FIGURE_METHODS):
        most = len(data.base)
        if method == "protonet-cnn" and not data.is_paper:
            most = min(most, SHORT_MOST_EPISODE_WAYS)
        grid = data.setting.figure_train_ways if data.is_paper else (2, 8, most)
        for train_ways in sorted({min(ways, most) for ways in grid}):
            found = [data.accuracy(method, shots, ways, train_ways) for ways in test_ways]
            rows.append([f"`{method}`", train_ways, *map(with_interval, found)])
    for method in chosen(data.experiment, ["random-forest"]):
        found = [data.accuracy(method, shots, ways) for ways in test_ways]
        rows.append([f"`{method}`", "", *map(with_interval, found)])
    header = ["Method", "Training ways", *(f"{ways} test ways" for ways in test_ways)]
    print_table(f"Figure 2 on {data.name}, {shots} shots", header, rows)


def print_table_4(data: DataSet, number: int) -> None:
    rows = []
    for (method, option, value), published in TABLE_IV.items():
        if method not in data.experiment.given.methods:
            continue
        study = MonolithicStudy(data, method, {option: value})
        figures = published[number]
        found = [study.trained_on_all(data.base + data.validation + data.test)]
        if len(figures) > 1:
            found += [study.trained_on_all(data.test), study.trained_on_four()]
        cells = [*map(with_interval, found, figures), "", ""][:3]
        title = f"`{method}`" + (f", {option} {value}" if value else "")
        rows.append([title, *cells, study.size()])
    header = ["Method", "(a) all", "(b) all, tested on rare", "(c) four rare", "Size in (a)"]
    print_table(f"Table IV on {data.name} (and the paper's)", header, rows)


def main() -> None:
    methods = [*TABLE_V, *TABLE_VI, *REFERENCES, "monolithic"]
    experiment = Experiment(
        __doc__, ["first", "second"], PARTS, methods, max_flows="of a class", folds="of the five"
    )
    only = experiment.given.only
    paths = experiment.given.first, experiment.given.second
    stems_differ = paths[0].stem != paths[1].stem  # the names also tell the cached cells apart
    first, second = (
        DataSet(experiment, path, path.stem if stems_differ else str(path)) for path in paths
    )
    if "table5" in only:
        print_table_5(first, 0)
        print_table_5(second, 1)
    if "silhouettes" in only:
        print_silhouettes(first, second)
    if "table6" in only:
        print_table_6(first, second)
    if "figure2" in only:
        print_figure_2(first)
        print_figure_2(second)
    if "table4" in only:
        print_table_4(first, 0)
        print_table_4(second, 1)


if __name__ == "__main__":
    main()
