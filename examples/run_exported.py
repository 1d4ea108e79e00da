"""Classifies images with an exported model, in LiteRT or in ONNX Runtime.

pip install pillow ai-edge-litert    # or onnxruntime
python examples/run_exported.py model.tflite new.jpg
"""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Floats = NDArray[np.float32]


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


def pixels(path: Path, preprocessing: dict[str, Any], channels: int) -> Floats:
    """A batch of one image, prepared as the model's metadata says. The graph normalises it."""
    image = opaque(ImageOps.exif_transpose(Image.open(path)), preprocessing)
    image = fitted(image, preprocessing).convert("L" if channels == 1 else "RGB")
    batch = (np.atleast_3d(np.asarray(image))[None] / 255).astype(np.float32)
    return batch.transpose(0, 3, 1, 2) if preprocessing["layout"] == "NCHW" else batch


class Tflite:
    def __init__(self, path: Path, **options: Any) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with zipfile.ZipFile(path) as files:
            self.labels = files.read("labels.txt").decode().split("\n")[:-1]
            self.preprocessing = json.loads(files.read("preprocessing.json"))
        self.interpreter = Interpreter(str(path), **options)
        self.interpreter.allocate_tensors()
        [self.input] = self.interpreter.get_input_details()
        self.channels = self.input["shape"][3]

    def outputs(self, images: Floats) -> list[Floats]:
        self.interpreter.set_tensor(self.input["index"], to_levels(images, self.input))
        self.interpreter.invoke()
        outputs = self.interpreter.get_output_details()
        return [from_levels(self.interpreter.get_tensor(it["index"]), it) for it in outputs]


def to_levels(values: Floats, details: dict[str, Any]) -> NDArray[Any]:
    scale, zero_point = details["quantization"]
    return (values / scale + zero_point).round().astype(np.int8) if scale else values


def from_levels(levels: NDArray[Any], details: dict[str, Any]) -> Floats:
    scale, zero_point = details["quantization"]
    values: Floats = (levels.astype(np.float32) - zero_point) * (scale or 1)
    return values


class Onnx:
    def __init__(self, path: Path) -> None:
        from onnxruntime import InferenceSession, SessionOptions

        options = SessionOptions()
        # On an x86 processor without VNNI, the default int8 kernels can overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = InferenceSession(path, options)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.labels = json.loads(metadata["labels"])
        self.preprocessing = json.loads(metadata["preprocessing"])
        self.channels = self.session.get_inputs()[0].shape[1]

    def outputs(self, images: Floats) -> list[Floats]:
        return list(self.session.run(None, {"images": images}))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    file, *images = map(Path, sys.argv[1:])
    model = Onnx(file) if file.suffix == ".onnx" else Tflite(file)
    for path in images:
        [logits] = model.outputs(pixels(path, model.preprocessing, model.channels))
        print(path, model.labels[logits.argmax()])
