"""Exports a saved model in int8, and scores the files in the real interpreters.

python tools/parity/int8.py run/model.safetensors photos/ [--micro] [--peer]

The data is split class folders, or a table with the columns path, label and split. It prints a line
of JSON, with each accuracy and agreement in percent. MOBIGRAD names the binary.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization
from runtimes import Floats, Micro, Onnx, Tflite, pixels, without_xnnpack


def listing(data: Path) -> dict[str, list[tuple[Path, str]]]:
    """Each split's images, with their labels."""
    if data.is_dir():
        rows = [(path, path.parent.name, path.parts[-3]) for path in sorted(data.glob("*/*/*"))]
    else:
        table = csv.DictReader(data.read_text().splitlines())
        rows = [(data.parent / row["path"], row["label"], row["split"]) for row in table]
    return {split: [row[:2] for row in rows if row[2] == split] for _, _, split in rows}


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, model: Onnx, paths: list[Path]) -> None:
        self.feeds = ({"images": pixels(it, model.preprocessing, model.channels)} for it in paths)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.feeds, None)


def quantize_with_peer(source: Path, paths: list[Path]) -> Path:
    """ONNX Runtime's own static quantiser, with weights scaled by channel, on 200 images."""
    prepared, result = source.with_name("prepared.onnx"), source.with_name("peer.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    feeds = Feeds(Onnx(source), random.Random(0).sample(paths, min(200, len(paths))))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        prepared, result, feeds, per_channel=True, activation_type=unsigned
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--micro", action="store_true", help="score in TFLite Micro too, which is slow"
    )
    parser.add_argument("--peer", action="store_true", help="score ONNX Runtime's quantiser too")
    args = parser.parse_args()
    folder = tempfile.TemporaryDirectory()
    splits, out = listing(args.data), Path(folder.name)

    def export(stem: str, *flags: str | Path) -> dict[str, Any]:
        files = [f"--onnx={out}/{stem}.onnx", f"--tflite={out}/{stem}.tflite"]
        files += [f"--c-array={out}/{stem}.h"] * args.micro
        command = [os.environ.get("MOBIGRAD", "mobigrad"), "export", args.model, "--json"]
        return dict(json.loads(subprocess.check_output([*command, *files, *flags])))

    float_bytes, start = export("float")["file_bytes"], time.perf_counter()
    printed = export("int8", "--int8", "--data", args.data)
    results = {
        "seconds": round(time.perf_counter() - start, 1),
        "bytes": printed["file_bytes"],
        "of float": round(printed["file_bytes"] / float_bytes, 3),
        "arena": printed["arena_bytes"],
        "printed": [round(100 * printed[key], 1) for key in ("int8_accuracy", "agreement")],
    }
    models: dict[str, Tflite | Onnx] = {
        "float": Tflite(out / "float.tflite"),
        "xnnpack": Tflite(out / "int8.tflite"),
        "builtin": without_xnnpack(out / "int8.tflite"),
        "onnx": Onnx(out / "int8.onnx"),
    }
    if args.micro:
        models["micro"] = Micro(out / "int8.tflite")
    if args.peer:
        paths = [path for path, _ in splits["train"]]
        models["peer"] = Onnx(quantize_with_peer(out / "float.onnx", paths))
    scored, first = splits.get("test") or splits["val"], models["float"]
    images = [pixels(path, first.preprocessing, first.channels) for path, _ in scored]
    labels = np.array([first.labels.index(label) for _, label in scored])
    answers = {}
    for name, model in models.items():
        axes = (0, 3, 1, 2) if isinstance(model, Onnx) else (0, 1, 2, 3)
        answers[name] = np.array([model.outputs(x.transpose(axes))[0].argmax() for x in images])
        shares = [(answers[name] == other).mean() for other in (labels, answers["float"])]
        results[name] = [round(100 * share, 1) for share in shares]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
