#!/usr/bin/env python3
"""Installs the peers, alternates them with mobigrad, and prints the tables of docs/performance.md.

Run it on a quiet Linux machine. The peers go into virtual environments under MOBIGRAD_PEERS, or
else ~/.cache/mobigrad-peers. Each round is a median. A step's figure is the median of its rounds,
and any other the best.
"""

import argparse
import os

import compare_breadth
import compare_commands
import compare_kernels
import compare_steps
from contenders import HELD_TO_AVX2

# Each table's function, thread counts, and seconds a timing.
TABLES = {
    "kernels": (compare_kernels.standard_shapes, [1, 2], 0.15),
    "random": (compare_kernels.random_shapes, [1, 2], 0.1),
    "example": (compare_steps.example, [2], 0),
    "training": (compare_steps.training, [2], 2),
    "inference": (compare_steps.inference, [2], 1),
    "memory": (compare_steps.memory, [2], 1),
    "evenness": (compare_steps.evenness, [2], 2),
    "cores": (compare_steps.cores, [2], 3),
    "breadth": (compare_breadth.library, [2], 0.01),
    "scaling": (compare_breadth.scaling, [2], 0.01),
    "commands": (compare_commands.commands, [2], 0),
    "rust": (compare_steps.rust_peers, [2], 2),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
parser.add_argument("--threads", type=int, help="this thread count alone")
parser.add_argument("--only", help="these shapes, models or ops alone, separated by commas")
parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
parser.add_argument("--seed", type=int, default=0, help="draws the random shapes")
parser.add_argument("--avx2", action="store_true", help="hold mobigrad and PyTorch to AVX2")
parser.add_argument("--eager-only", action="store_true", help="skip torch.compile, which is slow")
parser.add_argument("--torch-only", action="store_true", help="skip TensorFlow's kernels")
options = parser.parse_args()
if unknown := set(options.tables) - set(TABLES):
    parser.error(f"no such table: {', '.join(sorted(unknown))}")
if options.avx2:
    os.environ.update(HELD_TO_AVX2)
for name in options.tables or TABLES:
    table, thread_counts, options.seconds = TABLES[name]
    for threads in [options.threads] if options.threads else thread_counts:
        table(threads, options)
