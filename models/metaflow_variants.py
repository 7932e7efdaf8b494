"""What each of cl-metaflow's departures from its paper is worth, on the validation classes.

python models/metaflow_variants.py android40.parquet
"""

from typing import Any

from recipe import Experiment, by_popularity, of_classes, place_in_class, print_table, scores

import trafficfsl

SHORT_FLOWS = 2000  # of a base class
SHORT_EPOCHS = 5
PLAIN = {"view_encoder": "plain"}
OUTSIDE = {"supcon_mean": "outside"}
POOLED = {"supcon_views": "pooled"}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "`cl-metaflow`": ("cl-metaflow", {}),
    "with the mean outside": ("cl-metaflow", OUTSIDE),
    "with the views pooled": ("cl-metaflow", POOLED),
    "untrained": ("cl-metaflow", {"epochs": 0}),
    "with the plain encoder": ("cl-metaflow", PLAIN),
    "plain, the mean outside": ("cl-metaflow", PLAIN | OUTSIDE),
    "plain, the views pooled, as printed": ("cl-metaflow", PLAIN | POOLED),
    "plain, untrained": ("cl-metaflow", PLAIN | {"epochs": 0}),
    "`supcon-finetune`, which has the first stage alone": ("supcon-finetune", {}),
    "`supcon-finetune`, the views pooled": ("supcon-finetune", POOLED),
    "`supcon-finetune`, untrained": ("supcon-finetune", {"epochs": 0}),
    "`protonet`": ("protonet", {}),
    "`protonet`, with waves": ("protonet", {"view_encoder": "waves"}),
    "`input-nn`": ("input-nn", {}),
}
DEFAULT_SCHEDULE = ("cl-metaflow", "protonet")


def main() -> None:
    experiment = Experiment(__doc__, ["flows"], ["variants", "defaults"])
    given = experiment.given
    flows = trafficfsl.read_flows(given.flows)
    base, validation, _ = by_popularity(flows)
    flows = of_classes(flows, base + validation)

    def row(title: str, name: str, frame: Any, method: str, **options: Any) -> list[str]:
        found = experiment.cell(name, scores, frame, method, test_classes=validation, **options)
        return [title, *(f"{own['macro_f1']:.3f} ± {own['macro_f1_margin']:.3f}" for own in found)]

    header = ["Variant", "1-shot", "5-shot"]
    if "variants" in given.only:
        sampled = flows if given.paper else flows.filter(place_in_class() < SHORT_FLOWS)
        schedule = {"epochs": "paper" if given.paper else SHORT_EPOCHS}
        rows = [
            row(title, title, sampled, method, **schedule | options)
            for title, (method, options) in VARIANTS.items()
        ]
        print_table("Macro-F1 on the validation classes", header, rows)
    if "defaults" in given.only:
        rows = [row(f"`{name}`", f"default {name}", flows, name) for name in DEFAULT_SCHEDULE]
        print_table("The same, on all flows with the default schedule", header, rows)


if __name__ == "__main__":
    main()
