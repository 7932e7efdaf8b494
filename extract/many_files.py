"""Times what grows with the number of files: a folder of parts, and rules on captures.

    python extract/many_files.py FOLDER [--files 50000] [--rules 10000]

FOLDER is scratch space. Each figure is the processor time of a whole `trafficfsl extract`.
"""

import argparse
import os
import struct
import subprocess
import sys
from pathlib import Path

RAW_IP = 101
FIRST_SECOND = 1_700_000_000
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, RAW_IP)


def capture(number):
    """Return a capture of one UDP datagram, whose time and client are its own."""
    client = (0x0A000000 + number).to_bytes(4)
    ip = struct.pack(">BxH4xBB2x4s4s", 0x45, 32, 64, 17, client, bytes([192, 0, 2, 1]))
    packet = ip + struct.pack(">HHH2x4s", 40000, 50000, 12, b"data")
    record = struct.pack("<4I", FIRST_SECOND + number, 0, len(packet), len(packet))
    return PCAP_HEADER + record + packet


def write_captures(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"log.pcap.{FIRST_SECOND + number}").write_bytes(capture(number))


def time_extraction(title, *arguments):
    before = os.times()
    command = [sys.executable, "-m", "trafficfsl", "extract", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    user = after.children_user - before.children_user
    system = after.children_system - before.children_system
    print(f"{title}: {user + system:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rules", type=int, default=10_000)
    options = parser.parse_args()
    captures = options.folder / "captures"
    table = options.folder / "flows.parquet"
    parts = f"{options.folder / 'parts'}/"
    rules = options.folder / "rules.csv"

    write_captures(captures, range(options.files))
    time_extraction("One table", captures, table)
    lines = [f"class {n},*.{FIRST_SECOND + n}\n" for n in range(options.rules)]
    rules.write_text("".join(["label,capture\n", *lines]))
    time_extraction("One table, by rules", captures, table, "--labels", rules)
    time_extraction("A new folder of parts", captures, parts)
    time_extraction("Again, with nothing new", captures, parts)
    for path in captures.iterdir():
        path.unlink()
    write_captures(captures, range(options.files, 2 * options.files))
    time_extraction("Again, with all files replaced by new ones", captures, parts)


if __name__ == "__main__":
    main()
