"""Takes an exported model to int8 with ONNX Runtime, and scores it before and after.

pip install onnx onnxruntime pillow
python examples/quantize_onnx.py model.onnx model-int8.onnx photos/train photos/val
"""

import argparse
import json
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quant_pre_process,
    quantize_static,
)
from PIL import Image, ImageOps

CALIBRATION_IMAGES = 200
Feed = dict[str, NDArray[np.float32]]


def opaque(image: Image.Image, preprocessing: dict[str, Any]) -> Image.Image:
    """It in RGB of 8 bits, over the model's background."""
    if image.mode.startswith("I"):
        levels = np.asarray(image) * (255 / (2 ** preprocessing.get("bits", 16) - 1))
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    ground = Image.new("RGBA", image.size, (preprocessing.get("background", 255),) * 3)
    return Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")


def fitted(image: Image.Image, preprocessing: dict[str, Any]) -> Image.Image:
    rows, columns = preprocessing["size"]
    method = Image.Resampling[preprocessing["interpolation"].upper()]
    fit = preprocessing.get("fit", "crop")
    if fit == "stretch":
        return image.resize((columns, rows), method)
    if fit == "pad":
        return ImageOps.pad(image, (columns, rows), method, (preprocessing["background"],) * 3)
    width, height = (int(side / preprocessing["crop_fraction"]) for side in (columns, rows))
    # As in timm, the side that overhangs is rounded down for a square, and else to the nearest.
    whole = int if width == height else round
    wide, high = image.width * height / image.height, image.height * width / image.width
    image = image.resize((max(width, whole(wide)), max(height, whole(high))), method)
    left, top = round((image.width - columns) / 2), round((image.height - rows) / 2)
    return image.crop((left, top, left + columns, top + rows))


def feed(path: Path, preprocessing: dict[str, Any], channels: int) -> Feed:
    """One image, prepared as the model's metadata says. The graph normalises it."""
    image = opaque(ImageOps.exif_transpose(Image.open(path)), preprocessing)
    image = fitted(image, preprocessing).convert("L" if channels == 1 else "RGB")
    pixels = (np.atleast_3d(np.asarray(image)) / 255).astype(np.float32)
    return {"images": pixels[None].transpose(0, 3, 1, 2)}


def image_files(folder: Path) -> list[Path]:
    known = Image.registered_extensions()
    return sorted(path for path in folder.glob("*/[!.]*") if path.suffix.lower() in known)


class Feeds(CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="from `mobigrad export`")
    parser.add_argument("out", type=Path, help="the int8 model to write")
    parser.add_argument("calibration", type=Path, help="class folders that set the value ranges")
    parser.add_argument("validation", type=Path, help="class folders to score on")
    args = parser.parse_args()

    original = InferenceSession(args.model)
    metadata = original.get_modelmeta().custom_metadata_map
    labels, preprocessing = json.loads(metadata["labels"]), json.loads(metadata["preprocessing"])
    channels = original.get_inputs()[0].shape[1]

    samples = image_files(args.calibration)
    random.Random(0).shuffle(samples)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quant_pre_process(args.model, prepared, skip_symbolic_shape=True)
        quantize_static(
            prepared,
            args.out,
            Feeds(feed(path, preprocessing, channels) for path in samples[:CALIBRATION_IMAGES]),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )

    for model in (args.model, args.out):
        session, paths, right = InferenceSession(model), image_files(args.validation), 0
        for path in paths:
            logits = session.run(["logits"], feed(path, preprocessing, channels))[0]
            right += labels[logits.argmax()] == path.parent.name
        megabytes = model.stat().st_size / 1e6
        print(f"{model}: {right / len(paths):.1%} of {len(paths)}, {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
