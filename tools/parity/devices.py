"""Runs the files that the driver exported in each real interpreter."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from runtimes import Floats, Micro, Onnx, Tflite, without_xnnpack

# It fails unless the header is C and C++.
PROGRAM = """
#include "int8.h"
int main(void) { return int8_data[4] != 'T' || int8_labels[INT8_CLASS_COUNT]; }
"""


def interpreters(path: Path) -> Iterator[tuple[str, Tflite]]:
    yield "XNNPACK", Tflite(path)
    yield "LiteRT", without_xnnpack(path)
    if path.with_suffix(".h").exists():
        yield "Micro", Micro(path)


def errors(folder: Path, images: torch.Tensor, ours: dict[str, Any]) -> dict[str, dict[str, float]]:
    """For float the worst error, and for int8 the mean one, as shares of the outputs' range."""
    pixels, found = images.permute(0, 2, 3, 1).numpy(), {}
    measures: dict[str, Callable[[Floats], Any]] = {"logits": np.max, "int8": np.mean}
    for stem, (key, measure) in zip(["model", "int8"], measures.items(), strict=True):
        outputs = {
            name: np.stack([model.outputs(image[None])[0] for image in pixels])
            for name, model in interpreters(folder / f"{stem}.tflite")
        }
        onnx.checker.check_model(folder / f"{stem}.onnx", full_check=True)
        outputs["ONNX"] = np.moveaxis(
            Onnx(folder / f"{stem}.onnx").outputs(images.numpy())[0], 1, -1
        )
        expected = ours[key].numpy()
        found[key] = {
            name: float(measure(abs(output.reshape(expected.shape) - expected)) / np.ptp(expected))
            for name, output in outputs.items()
        }
    kinds = {
        it["dtype"]
        for it in without_xnnpack(folder / "int8.tflite").interpreter.get_tensor_details()
        if "/" in it["name"]
    }
    assert kinds <= {np.int8, np.int32}, kinds
    return found


def compile_header(folder: Path) -> None:
    (folder / "main.c").write_text(PROGRAM)
    for compiler in ["cc", "c++"]:
        subprocess.run(
            [compiler, "-Wall", "-Werror", "main.c", "-o", "main"], cwd=folder, check=True
        )
        subprocess.run([folder / "main"], check=True)
