"""Cuts the bundled data set from the full Fashion-MNIST: the first images of each split."""

import argparse
import gzip
import struct
from pathlib import Path

COUNTS = {"train": 6000, "t10k": 1000}
HEADER_AND_ITEM_BYTES = {"images-idx3": (16, 28 * 28), "labels-idx1": (8, 1)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("full", type=Path, help="the folder with the full set's four idx .gz files")
full = parser.parse_args().full

for split, count in COUNTS.items():
    for kind, (header, item) in HEADER_AND_ITEM_BYTES.items():
        name = f"{split}-{kind}-ubyte.gz"
        raw = gzip.decompress((full / name).read_bytes())
        cut = raw[:4] + struct.pack(">I", count) + raw[8 : header + count * item]
        (Path(__file__).parent / "fashion-mnist" / name).write_bytes(gzip.compress(cut, mtime=0))
