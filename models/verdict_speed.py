"""Times each kind of verdict on one input. The kinds take turns, so that they meet the same noise.

python models/verdict_speed.py model.safetensors large.pcap
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from recipe import print_table
from scale import run

OPTIONS = ("", "--by host", "--by activity", "--context")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("input", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    seconds: dict[str, list[float]] = {option: [] for option in OPTIONS}
    with tempfile.TemporaryDirectory() as folder:
        command = ["predict", given.model, given.input, "-o", Path(folder, "verdicts.parquet")]
        run(command)  # warms the caches
        for _ in range(given.repeats):
            for option, times in seconds.items():
                times.append(run([*command, *option.split()]).seconds)
    medians = {option: statistics.median(times) for option, times in seconds.items()}
    rows = [
        [f"`{option or 'predict'}`", f"{median:.2f}", f"{median / medians['']:.2f}×"]
        for option, median in medians.items()
    ]
    print_table("Kinds of verdict", ["Command", "Seconds", "Against plain"], rows)


if __name__ == "__main__":
    main()
