"""Checks of whole runs that are too long for `cargo test`. Each prints what it measured.

kills PHOTOS     kills a fine-tuning run at 20 moments, and compares it with one left alone
predict PHOTOS   compares `predict` on ImageNet weights with timm's own pipeline
loading          measures memory and waiting on 100,000 small images and 200 large photos
long             compares memory and step time at the start and the end of 20,250 steps
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

HUB_MODELS = ["mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k"]
KILLS = 20


def json_lines(*command: str | Path) -> list[Any]:
    done = subprocess.run([*command, "--json"], check=True, capture_output=True, text=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def epochs_done(checkpoint: Path) -> int:
    if not checkpoint.exists():
        return 0
    with safe_open(checkpoint, "numpy") as file:
        return len(json.loads(file.metadata()["mobigrad"])["progress"]["history"])


def kills(binary: Path, photos: Path, scratch: Path) -> bool:
    recipe = "--model mobilenetv3_small_100 --pretrained --size 64 --epochs 12 --ema --resume"
    augment = "--augment=crop,flip,jitter,mixup,cutmix"
    train = [str(binary), "train", "--data", str(photos), *recipe.split(), augment, "--out"]
    whole, cut = scratch / "whole", scratch / "cut"
    lines = json_lines(*train, whole)
    rng, moments = random.Random(0), Counter[str]()
    while moments.total() < KILLS:
        run = subprocess.Popen([*train, cut], stdout=subprocess.PIPE, text=True)
        assert run.stdout
        next(line for line in run.stdout if "FMA peak" in line)  # Training has begun.
        if moments.total() < 5:
            time.sleep(rng.uniform(0, 0.7 * lines[0]["seconds"]))
        elif moments.total() % 3 == 0:
            while run.poll() is None and not any(cut.glob(".checkpoint.*.tmp")):
                time.sleep(0.0005)
        else:
            if not epochs_done(cut / "checkpoint.safetensors"):
                run.stdout.readline()
            time.sleep(rng.uniform(0, 1.5 * lines[-1]["seconds"]))
        run.kill()
        if run.wait() != -signal.SIGKILL:
            print("the run ended before the last kill")
            return False
        stage = min(epochs_done(cut / "checkpoint.safetensors"), 1)
        moments["writing" if any(cut.glob(".*.tmp")) else f"stage {stage + 1}"] += 1
    json_lines(*train, cut)
    ours, theirs = (load_file(folder / "checkpoint.safetensors") for folder in (cut, whole))
    same_state = all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs)
    same_model = len({(folder / "model.safetensors").read_bytes() for folder in (cut, whole)}) == 1
    metrics = (cut / "metrics.jsonl").read_text().splitlines()
    each_once = [json.loads(line)["epoch"] for line in metrics] == [line["epoch"] for line in lines]
    print(f"killed in {dict(moments)}: {same_state=}, {same_model=}, {each_once=}")
    return same_state and same_model and each_once and len(moments) == 3


def predict(binary: Path, photos: Path) -> bool:
    import timm
    import torch

    shares = []
    for name in HUB_MODELS:
        model = timm.create_model(name, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        agree = []
        for line in json_lines(binary, "predict", f"timm/{name}", photos):
            with torch.no_grad():
                logits = model(transform(Image.open(line["path"]).convert("RGB"))[None])
            agree.append(logits.argmax().item() == line["top"][0]["index"])
        print(f"{name}: {sum(agree)} of {len(agree)} top classes agree")
        shares.append(sum(agree) / len(agree))
    return min(shares) >= 0.98


def loading(binary: Path, scratch: Path) -> bool:
    rng, passed = np.random.default_rng(0), True
    cases = [
        (100_000, (32, 32), "--model mobilenet_mini --width 0.5 --size 32"),
        (200, (4000, 3000), "--model mobilenetv3_small_100"),
    ]
    for count, size, model in cases:
        data = scratch / str(count)
        for index in range(count):
            path = data / str(index % 10) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            noise = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
            Image.fromarray(noise).resize(size, Image.Resampling.NEAREST).save(path)
        # Both sets are larger than this cache, so most of each comes back from the disk.
        options = f"{model} --epochs 2 --cache 16 --overwrite".split()
        first, last = json_lines(
            binary, "train", "--data", data, "--out", scratch / "run", *options
        )
        wait = last["data_wait_seconds"] / last["seconds"]
        print(
            f"{count} images of {size}: first epoch done after {first['elapsed_seconds']:.0f} s, "
            f"then {wait:.1%} waiting, peak {last['peak_memory_mb']:.0f} MB"
        )
        passed &= wait < 0.1
    return passed


def long(binary: Path, scratch: Path) -> bool:
    options = "--width 0.25 --batch 8 --epochs 27 --threads 1".split()  # 750 steps an epoch
    lines = json_lines(binary, "train", "--out", scratch / "run", *options)
    # The fastest of several epochs is the one that other work disturbed least.
    early, late = (min(line["seconds"] for line in part) / 750 for part in (lines[1:7], lines[-6:]))
    first, last = (lines[index]["peak_memory_mb"] for index in (1, -1))
    print(f"a step: {1e3 * early:.2f} ms, then {1e3 * late:.2f} ms")
    print(f"peak memory: {first:.1f} MB, then {last:.1f} MB")
    return bool(late < 1.1 * early and last < first + 3)


def main() -> bool:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("check", choices=["kills", "predict", "loading", "long"])
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of class folders")
    parser.add_argument("--binary", type=Path, default=Path("target/debug/mobigrad"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.check == "loading":
            return loading(args.binary, Path(scratch))
        if args.check == "long":
            return long(args.binary, Path(scratch))
        if args.photos is None:
            parser.error(f"{args.check} needs a folder of photos")
        if args.check == "kills":
            return kills(args.binary, args.photos, Path(scratch))
        return predict(args.binary, args.photos)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
