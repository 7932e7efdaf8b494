"""CL-MetaFlow's tables 2 to 5, over several random splits into 12 base and 5 test classes.

python models/first_paper.py iscx.parquet
"""

from recipe import Experiment, print_table, scores

SHOTS = (1, 5, 10, 15)
VIEWS = ("flow", "temporal", "statistical", "protocol")
TABLE_2 = {
    "protonet": (0.350, 0.384, 0.387, 0.391),
    "maml": (0.346, 0.439, 0.458, 0.463),
    "ae-protonet": (0.346, 0.429, 0.459, 0.477),
    "simclr-protonet": (0.421, 0.545, 0.563, 0.578),
    "meta-baseline": (0.455, 0.582, 0.601, 0.615),
    "supcon-finetune": (0.104, 0.160, 0.198, 0.224),
    "t-sanitation": (0.462, 0.591, 0.613, 0.625),
    "cl-metaflow": (0.479, 0.620, 0.632, 0.650),
}
WITHOUT_VIEW = {"flow": 0.525, "temporal": 0.573, "protocol": 0.585, "statistical": 0.609}
VARIANTS = {"cl-metaflow-attention": 0.615, "cl-metaflow-adapter": 0.599}


def main() -> None:
    experiment = Experiment(__doc__, ["flows"], ["table2", "tables3to5"])
    given = experiment.given

    def run(method: str, note: str = "", **options: object) -> list[dict[str, float]]:
        if given.paper:
            options |= {"epochs": "paper"}
        elif method != "fingerprint":
            options |= {"epochs": 4, "max_flows": 2000, "episodes": 40 if method == "maml" else 200}
        protocol = {"split": "flow", "class_splits": 5, "class_counts": (12, 0, 5), "shots": SHOTS}
        name = f"{given.flows.stem} {method}{note}"
        return experiment.cell(name, scores, given.flows, method, **protocol | options)

    if "table2" in given.only:
        rows = []
        for method, published in TABLE_2.items():
            found = run(method)
            cells = [f"{own['macro_f1']:.3f} ({paper:.3f})" for own, paper in zip(found, published)]
            rows.append([f"`{method}`", *cells, found[1]["macro_f1_margin"]])
        found = run("fingerprint")
        rows.append(
            ["`fingerprint`", *(own["macro_f1"] for own in found), found[1]["macro_f1_margin"]]
        )
        header = ["Method", *(f"{shots}-shot" for shots in SHOTS), "± at 5"]
        print_table("Table 2: macro-F1 (and the paper's)", header, rows)
    if "tables3to5" in given.only:
        rows = [["`cl-metaflow`", run("cl-metaflow")[1]["macro_f1"], TABLE_2["cl-metaflow"][1]]]
        for view, published in WITHOUT_VIEW.items():
            others = [other for other in VIEWS if other != view]
            found = run("cl-metaflow", f" without {view}", views=others, shots=5)
            rows.append([f"without the {view} view", found[0]["macro_f1"], published])
        for method, published in VARIANTS.items():
            rows.append([f"`{method}`", run(method, shots=5)[0]["macro_f1"], published])
        print_table("Tables 3 to 5: macro-F1 at 5 shots", ["Variant", "Here", "Paper"], rows)


if __name__ == "__main__":
    main()
