"""The commands that the benchmark times, and the number of packets that each accounts for."""

import csv
import importlib.util
import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq

from trafficfsl.table.schema import FRAME_COUNTS_KEY

PYTHON = shlex.quote(sys.executable)
TRAFFICFSL = f"{PYTHON} -P -m trafficfsl"  # -P, or the current folder's package would win
PEERS = shlex.quote(str(Path(__file__).with_name("peers.py")))
PROGRAMS = {"ndpi": "ndpiReader", "nfpcapd": "nfpcapd", "gzip": "gzip", "zstd": "zstd"}
NFDUMP_PACKETS_COLUMN = 11


class Tools(NamedTuple):
    checkout: Path | None
    model: Path | None

    def has(self, tool: str) -> bool:
        if tool in PROGRAMS:
            return shutil.which(PROGRAMS[tool]) is not None
        if tool in ("nfstream", "dpkt"):
            return importlib.util.find_spec(tool) is not None
        return {"checkout": self.checkout, "predict": self.model}.get(tool, True) is not None

    def command(self, tool: str, capture: Path, folder: Path) -> str:
        source = shlex.quote(str(capture))
        out = shlex.quote(str(folder))
        extract = f"{TRAFFICFSL} extract {source} {out}/flows.parquet"
        into_parts = f"{TRAFFICFSL} extract {source} {out}/parts/"
        model = shlex.quote(str(self.model))
        peer = f"{PYTHON} {PEERS} {tool} {source} {out}/flows.csv"
        return {
            "trafficfsl": extract,
            "checkout": f"PYTHONPATH={shlex.quote(str(self.checkout))} {extract}",
            "parts": into_parts,
            "rerun": into_parts,
            "predict": f"{TRAFFICFSL} predict {model} {source} -o {out}/verdicts.csv",
            "python": peer,
            "nfstream": f"{peer} > {out}/packets",
            "dpkt": f"{peer} > {out}/packets",
            "ndpi": f"ndpiReader -i {source} -C {out}/verdicts.csv",
            "nfpcapd": (
                f"mkdir {out}/nf && nfpcapd -r {source} -w {out}/nf -s 65535 -e 1800,120 "
                f"&& nfdump -R {out}/nf -q -o csv > {out}/nfdump.csv"
            ),
            "gzip": f"gzip -dc {source} > /dev/null",
            "zstd": f"zstd -dc {source} > /dev/null",
        }[tool]


def count_packets(folder: Path) -> int | None:
    """Count those in a run's flows, and the duplicates that it dropped, as no peer does."""
    if (folder / "packets").exists():
        return int((folder / "packets").read_text())
    if (folder / "nfdump.csv").exists():
        with (folder / "nfdump.csv").open() as file:
            rows = (row for row in csv.reader(file) if len(row) > NFDUMP_PACKETS_COLUMN)
            return sum(int(row[NFDUMP_PACKETS_COLUMN]) for row in rows)
    return sum(map(_packets_in_table, folder.rglob("*.parquet"))) or None


def _packets_in_table(path: Path) -> int:
    table = pq.read_table(path, columns=["packets_up", "packets_down"])
    frames = json.loads(pq.read_metadata(path).metadata.get(FRAME_COUNTS_KEY.encode(), "{}"))
    duplicates = frames.get("skipped", {}).get("duplicate", 0)
    return duplicates + sum(pc.sum(column).as_py() or 0 for column in table.columns)
