"""Each command from a cold start, on a small input and on ten times as much."""

import os
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from compare_breadth import MODEL, SLOWEST, STEEPEST
from contenders import Peer, Record, built, print_header, print_row, python_with, verdict

IMAGES = [30, 300]
SIZE = 136
STEP = "--model {model} --size {size} --batch {batch} {threads}"
TRAIN = "--data {data} --model {model} --size {size} --epochs 1 --overwrite {threads}"
# Each command's arguments, and whether PyTorch has the same thing. `train` makes the model.
COMMANDS = {
    "train": (TRAIN + " --optimizer adamw --fit crop --augment crop,flip", True),
    "eval": ("{weights} --data {data} {threads}", True),
    "predict": ("{weights} {data}/train {threads}", True),
    "predict, one image": ("{weights} {image} {threads}", True),
    "export": ("{weights} --onnx {onnx}", True),
    "report": ("run", False),
    "cost": (STEP, False),
    "profile": (f"{STEP} --seconds 0.01", False),
    "bench": (f"step {STEP} --seconds 0.01", False),
    "models": ("", False),
    "completions": ("bash", False),
}


def run(arguments: list[str], folder: str) -> Record:
    """The seconds from the start of a process to its end, and its peak memory."""
    command, start = [built("--bin", "mobigrad"), *arguments], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        assert process.returncode == 0, log.read()
    return {"seconds": seconds, "mb": usage.ru_maxrss / 1024}


def request(folder: str, images: int, threads: int) -> Record:
    """What both sides fill their arguments from."""
    data = Path(folder, f"photos{images}")
    paths = {"data": data, "image": data / "val/0/0.jpg", "onnx": Path(folder, "model.onnx")}
    paths["weights"] = Path(folder, "run/model.safetensors")
    sizes = {"images": images, "batch": images // 10, "size": SIZE}
    words = {"folder": folder, "model": MODEL, "threads": f"--threads={threads}"}
    return {key: str(path) for key, path in paths.items()} | sizes | words


def race(peer: Peer, name: str, fields: Record, rounds: int) -> tuple[Record, float | None]:
    """Our best run, and the seconds of PyTorch's if it has such a command."""
    template, has_peer = COMMANDS[name]
    arguments = [name.split(",")[0], *(word.format(**fields) for word in template.split())]
    mine, theirs = [], []
    for turn in range(rounds):
        mine.append(run(arguments, fields["folder"]))
        if has_peer:
            # Whether a loader process pays depends on the cores, so it gets turns with and without.
            theirs.append(peer.ask(fields | {"command": name, "workers": turn % 2})["seconds"])
    return min(mine, key=lambda result: result["seconds"]), min(theirs, default=None)


def cells(mine: Record, theirs: float | None, start_up: float, smaller: Record | None) -> list[str]:
    ratio = mine["seconds"] / (start_up + theirs) if theirs else 0
    growth = [mine[key] / smaller[key] for key in ("seconds", "mb")] if smaller else []
    return [
        f"{1e3 * mine['seconds']:.0f}",
        *([f"{1e3 * theirs:.0f}", f"{ratio:.3f}"] if theirs else ["-", "-"]),
        *([f"{factor:.1f}x" for factor in growth] or ["-", "-"]),
        verdict(ratio <= SLOWEST and max(growth, default=0) <= STEEPEST),
    ]


def commands(threads: int, options: Namespace) -> None:
    python_with("torch")
    start, peer = time.perf_counter(), Peer("torch_commands", threads)
    peer.ask({"command": "draw_photos", "images": 0}, rest_s=0)
    start_up = time.perf_counter() - start
    title = f"Commands, threads: {threads}. PyTorch takes {start_up:.1f} s to start."
    columns = ["ms", "PyTorch, once started", "Ratio, both cold", "Time", "Memory", "Target"]
    print_header(title, "Command", "Images", *columns)
    with tempfile.TemporaryDirectory() as folder:
        requests = [request(folder, images, threads) for images in IMAGES]
        for fields in requests:
            peer.ask(fields | {"command": "draw_photos"})
        for name, (template, _) in COMMANDS.items():
            if options.only and name not in ["train", *options.only.split(",")]:
                continue
            count = "images" if "{data}" in template else "batch" if "{batch}" in template else ""
            smaller = None
            for fields in requests if count else requests[:1]:
                mine, theirs = race(peer, name, fields, options.rounds)
                print_row(name, fields.get(count, "-"), *cells(mine, theirs, start_up, smaller))
                smaller = mine
    peer.close()
