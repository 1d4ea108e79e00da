#!/usr/bin/env python3
"""Prints the tables of docs/distributed.md: two ranks against one, and a prediction for many.

mobigrad's side is `mobigrad train` under mpirun, on photos of noise that it crops and flips.
PyTorch's is DistributedDataParallel on gloo. Both talk over TCP on loopback. The sides take turns,
and each figure is a median over the rounds.
"""

import argparse
import json
import math
import os
import random
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from contenders import Peer, Record, built, json_lines, print_header, print_row, verdict

CLASSES, STEPS = 10, 2
LOOPBACK = {"pml": "ob1", "btl": "self,tcp", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}

# What the prediction assumes.
PAYLOAD_SHARE = 0.94  # of an Ethernet link's rate, under TCP
HIDING_SHARE = 0.5  # of a step, in which gradients travel beside the backward pass
LAST_BUCKET_BYTES = 128 << 10
SMALL_EXCHANGES = 6  # that a step waits for
HOP_SECONDS = 100e-6


def write_photos(folder: Path, count: int) -> None:
    side = 256
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + 3 * side**2, 54, 40, side, side, 1, 24)
    for split, images in [("train", count), ("val", CLASSES)]:
        for image in range(images):
            path = folder / split / str(image % CLASSES) / f"{image}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(header + random.randbytes(3 * side**2))


def train(ranks: int, out: str = "run") -> Record:
    """The second epoch's figures. The first faults the memory in."""
    launch = ["mpirun", "-n", ranks, "--bind-to", "none", "--allow-run-as-root", "--stdin", "none"]
    flags = f"--model {options.model} --size {options.size} --batch {ranks * options.batch}"
    fixed = f"--data photos{ranks} --out {out} --overwrite --threads 1 --epochs 2"
    fixed += " --optimizer sgd --fit crop --augment crop,flip"
    return json_lines(*launch, program, "train", *flags.split(), *fixed.split(), cwd=folder)[-1]


def one_round(peer: Peer) -> Record:
    one, two = train(1), train(2)
    with ThreadPoolExecutor() as pool:
        apart = list(pool.map(train, [1, 1], ["left", "right"]))
    theirs = [peer.ask({"ranks": ranks, "steps": STEPS})["images_per_s"] for ranks in (1, 2)]
    return {
        "ours": [one["images_per_s"], two["images_per_s"]],
        "apart": [one["images_per_s"], sum(run["images_per_s"] for run in apart)],
        "theirs": theirs,
        "waiting": two["communication_seconds"] / two["seconds"],
    }


def efficiency(step_seconds: float, gradient_bytes: int, machines: int, gbits: int) -> float:
    seconds_per_byte = 2 * (machines - 1) / machines * 8 / (PAYLOAD_SHARE * gbits * 1e9)
    unhidden = gradient_bytes * seconds_per_byte - HIDING_SHARE * step_seconds
    latency = SMALL_EXCHANGES * 2 * math.log2(machines) * HOP_SECONDS
    waiting = max(unhidden, LAST_BUCKET_BYTES * seconds_per_byte) + latency
    return step_seconds / (step_seconds + waiting)


def print_scaling(rounds: list[Record]) -> None:
    title = f"{options.model}, {options.size} px, {options.batch} images and one thread a rank"
    print_header(title, "Images/s", "One", "Two", "Ratio", "Each round's")
    names = {
        "ours": "mobigrad, ranks",
        "apart": "mobigrad, runs that do not talk",
        "theirs": "PyTorch, DistributedDataParallel on gloo",
    }
    ratios = {side: [each[side][1] / each[side][0] for each in rounds] for side in names}
    for side, name in names.items():
        rates = [f"{median(each[side][column] for each in rounds):.1f}" for column in (0, 1)]
        spread = ", ".join(f"{ratio:.2f}" for ratio in ratios[side])
        print_row(name, *rates, f"{median(ratios[side]):.2f}x", spread)
    waiting = median(each["waiting"] for each in rounds)
    print(f"\nTwo ranks spend {waiting:.1%} of the time in communication.")
    print(f"The target of 1.8x is {verdict(median(ratios['ours']) >= 1.8)}.")


def print_prediction(step_seconds: float, gradient_bytes: int) -> None:
    networks = [(machines, gbits) for gbits in (1, 10) for machines in (8, 64)]
    title = f"Predicted efficiency, with {gradient_bytes / 1e6:.1f} MB of gradients"
    print_header(title, "Step", *[f"{count} on {gbits} Gbit/s" for count, gbits in networks])
    for speed, name in [(1, "as measured"), (4, "4 times as fast"), (16, "16 times as fast")]:
        step = step_seconds / speed
        shares = [f"{efficiency(step, gradient_bytes, *network):.0%}" for network in networks]
        print_row(f"{1000 * step:.0f} ms, {name}", *shares)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="mobilenetv2_100")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--batch", type=int, default=32, help="images for each rank")
parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
options = parser.parse_args()
os.environ.update({f"OMPI_MCA_{name}": value for name, value in LOOPBACK.items()})
program = built("--features", "mpi", "--bin", "mobigrad")
with tempfile.TemporaryDirectory() as folder:
    for count in (1, 2):
        write_photos(Path(folder, f"photos{count}"), count * STEPS * options.batch)
    ddp = Peer("torch_ddp", options.model, CLASSES, options.size, options.batch)
    ddp.ask({"ranks": 1, "steps": 0})  # it is ready, and out of the way
    results = [one_round(ddp) for _ in range(options.rounds)]
    ddp.close()
    facts = dict(json.loads(Path(folder, "run/record.json").read_text())["facts"])
print_scaling(results)
rate = median(each["ours"][0] for each in results)
print_prediction(options.batch / rate, 4 * int(facts["trained parameters"]))
