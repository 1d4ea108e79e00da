"""Each command from a cold start, on a small input and on ten times as much."""

import os
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from compare_breadth import MODEL, SLOWEST, STEEPEST
from contenders import Peer, Record, built, print_header, print_row, verdict

IMAGES = [30, 300]
SIZE = 136
# Each command's arguments, and whether PyTorch has the same thing. `train` makes the model.
COMMANDS = {
    "train": ("--data {data} --model {model} --size {size} --epochs 1 --overwrite {threads}", True),
    "eval": ("{weights} --data {data} {threads}", True),
    "predict": ("{weights} {data}/train {threads}", True),
    "predict, one image": ("{weights} {image} {threads}", True),
    "export": ("{weights} --onnx {onnx}", True),
    "bench": ("step --model {model} --size {size} --batch {batch} --seconds 0.01 {threads}", False),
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


def request(folder: str, images: int) -> Record:
    """What both sides fill their arguments from."""
    data = Path(folder, f"photos{images}")
    paths = {"data": data, "image": data / "val/0/0.jpg", "onnx": Path(folder, "model.onnx")}
    paths["weights"] = Path(folder, "run/model.safetensors")
    sizes = {"images": images, "batch": images // 10, "size": SIZE}
    return {key: str(path) for key, path in paths.items()} | sizes | {"model": MODEL}


def commands(threads: int, options: Namespace) -> None:
    title = f"Commands, threads: {threads}. PyTorch has already started and imported its modules."
    print_header(title, "Command", "Images", "ms", "PyTorch", "Ratio", "Time", "Memory", "Target")
    peer = Peer("torch_commands", threads)
    with tempfile.TemporaryDirectory() as folder:
        requests = [request(folder, images) for images in IMAGES]
        for each in requests:
            peer.ask(each | {"command": "draw_photos"})
        for name, (template, has_peer) in COMMANDS.items():
            if options.only and name != "train" and name not in options.only.split(","):
                continue
            grows, before = "{data}" in template or "{batch}" in template, None
            for each in requests if grows else requests[:1]:
                fields = each | {"threads": f"--threads={threads}"}
                arguments = [name.split(",")[0], *(w.format(**fields) for w in template.split())]
                mine, theirs = [], []
                for _ in range(options.rounds):
                    mine.append(run(arguments, folder))
                    if has_peer:
                        theirs.append(peer.ask(each | {"command": name})["seconds"])
                best = min(mine, key=lambda result: result["seconds"])
                count = each["batch" if "{batch}" in template else "images"] if grows else "-"
                print_row(name, count, *cells(best, min(theirs, default=None), before))
                before = best
    peer.close()


def cells(mine: Record, theirs: float | None, smaller: Record | None) -> list[str]:
    ratio = mine["seconds"] / theirs if theirs else 0
    growth = [mine[key] / smaller[key] for key in ("seconds", "mb")] if smaller else []
    return [
        f"{1e3 * mine['seconds']:.0f}",
        *([f"{1e3 * theirs:.0f}", f"{ratio:.2f}"] if theirs else ["-", "-"]),
        *([f"{factor:.1f}x" for factor in growth] or ["-", "-"]),
        verdict(ratio <= SLOWEST and max(growth, default=0) <= STEEPEST),
    ]
