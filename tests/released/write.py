"""Writes the files of one release, which every later one must open.

    python tests/released/write.py tests/released/format-N CAPTURES

Run it once, with that release installed. CAPTURES is a new folder, whose path the folder of parts
records. Never write a release's files again with later code.
"""

import json
import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

import trafficfsl
from trafficfsl.demo import SAMPLE

CLASSES = ("https", "postgresql", "quic", "ssh")
LATER_CLASS = "mqtt"  # in the table and in no model, so that a test can enrol it
SHOTS = 4
COPIES = 4  # of the sample, since the default method learns weights only from 1,000 flows


def extract(*arguments):
    subprocess.run([sys.executable, "-m", "trafficfsl", "extract", *arguments], check=True)


def write_tables(folder, captures):
    for name in (*CLASSES, LATER_CLASS):
        (captures / name).mkdir(parents=True)
        shutil.copy(SAMPLE / name / f"{name}-4.pcap.gz", captures / name)
    extract(captures, folder / "flows.parquet")
    extract(captures, f"{folder / 'parts'}/")


def fitted_models():
    flows = trafficfsl.extract_flows(SAMPLE).filter(pl.col("label") != LATER_CLASS)
    early = flows.filter(~pl.col("capture").str.contains("-4"))
    known = early.filter(pl.col("label").is_in(CLASSES))
    few = known.group_by("label", maintain_order=True).head(SHOTS)
    trained = trafficfsl.fit(pl.concat([flows] * COPIES), epochs=1)
    others = early.filter(~pl.col("label").is_in(CLASSES))
    first = few.filter(pl.col("label") != CLASSES[-1])
    in_steps = trafficfsl.fit(first, background=others, read_names=True, false_alarms=0.01)
    return {
        "fingerprint-untrained": trafficfsl.fit(few),
        "fingerprint-trained": trained.enroll(few, replace=True),
        "fingerprint-in-steps": in_steps.enroll(few),
        "fingerprint-adapted": trafficfsl.fit(few).adapt(known, all_known=True),
        "bag-of-sizes": trafficfsl.fit(few, "bag-of-sizes", background=others),
        "cl-metaflow": trafficfsl.fit(known, "cl-metaflow", epochs=1, views="flow"),
        "baseline-classemb": trafficfsl.fit(known, "baseline-classemb", epochs=2),
        "random-forest": trafficfsl.fit(few, "random-forest"),
    }


def write_models(folder):
    flows = trafficfsl.read_flows(folder / "flows.parquet")
    predictions = []
    contents = {}
    for name, model in fitted_models().items():
        model.save(path := folder / f"{name}.safetensors")
        Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes(), preset=9))
        path.unlink()
        verdicts = model.predict(flows).select("prediction", "nearest", "confidence", "novelty")
        predictions.append(verdicts.with_columns(model=pl.lit(name)))
        contents[name] = {
            "classes": model.classes,
            "false_alarms": model.false_alarms,
            "enrolments": model.enrolments,
        }
    pl.concat(predictions).write_csv(folder / "predictions.csv")
    (folder / "contents.json").write_text(json.dumps(contents) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_tables(folder, captures=Path(sys.argv[2]))
    write_models(folder)
