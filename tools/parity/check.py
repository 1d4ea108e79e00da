"""Compares mobigrad with timm, PyTorch and the runtimes. Start it with tools/parity/run."""

import copy
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import devices
import driver
import numpy as np
import onnx
import onnxruntime
import single_ops
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from runtimes import Onnx, Tflite, pixels
from safetensors.torch import load_file, save_file
from torch import nn

# Each timm model, with the tag of its pretrained weights.
MODELS = {
    "mobilenetv1_100": None,
    "mobilenetv2_100": "ra_in1k",
    "mobilenetv3_small_100": "lamb_in1k",
    "mobilenetv3_small_050": "lamb_in1k",
    "mobilenetv3_large_100": "ra_in1k",
    "mobilenetv4_conv_small": "e2400_r224_in1k",
    "efficientnet_b0": "ra_in1k",
    "efficientnet_lite0": "ra_in1k",
}
# Its padding and epsilon are TensorFlow's, which only its config.json tells.
PORTED = "tf_efficientnet_b0.ns_jft_in1k"
STEP_BATCHES = 15

# What was measured, its value, and the most that passes.
Finding = tuple[str, float, float]


def pictures(count: int, channels: int, rows: int, columns: int) -> torch.Tensor:
    """Blotches with some grain, from 0 to 1."""
    coarse = torch.rand(count, channels, 7, 7)
    smooth = nn.functional.interpolate(coarse, (rows, columns), mode="bilinear")
    return 0.9 * smooth + 0.1 * torch.rand_like(smooth)


def normalized(images: torch.Tensor) -> torch.Tensor:
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    return (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def scaled_model(name: str, width: float, **settings: int) -> nn.Module:
    """timm's model at any width. Its public names cover only a few."""
    generators: dict[str, Callable[..., nn.Module]] = {
        "mobilenetv1": timm.models.efficientnet._gen_mobilenet_v1,
        "mobilenetv2": timm.models.efficientnet._gen_mobilenet_v2,
        "mobilenetv3": timm.models.mobilenetv3._gen_mobilenet_v3,
        "mobilenetv4": timm.models.mobilenetv3._gen_mobilenet_v4,
        "efficientnet": timm.models.efficientnet._gen_efficientnet,
    }
    if "lite" in name:
        return timm.models.efficientnet._gen_efficientnet_lite(name, width, **settings)
    return generators[name.split("_")[0]](name, width, **settings)


def count_macs(model: nn.Module, images: torch.Tensor) -> int:
    counts = []

    def count(layer: nn.Conv2d | nn.Linear, _inputs: object, output: torch.Tensor) -> None:
        counts.append(output[0].numel() * layer.weight[0].numel())

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    model.eval()(images)
    return sum(counts)


def counts(folder: Path) -> Iterator[Finding]:
    """Parameters and multiply-adds equal timm's, as shipped and at other widths and inputs."""
    for name in MODELS:
        wrong = 0
        # timm rounds a width once, and this one has been scaled already.
        widths = [1.0] if name.endswith("_050") else [1.0, 0.35, 0.75, 1.4]
        for width in widths:
            shape, classes = ((1, 3, 224, 224), 1000) if width == 1 else ((3, 2, 75, 100), 7)
            ours = driver.run(
                "count", name, folder, torch.zeros(shape), width=width, classes=classes
            )
            with torch.device("meta"):
                model = (
                    timm.create_model(name)
                    if width == 1
                    else scaled_model(name, width, in_chans=shape[1], num_classes=classes)
                )
                parameters = sum(parameter.numel() for parameter in model.parameters())
                macs = count_macs(model, torch.zeros(shape))
            wrong += (ours["parameters"] != parameters) + (ours["macs"] != [macs, macs])
        yield f"{name}: counts that differ, of {2 * len(widths)}", wrong, 0


def pretrained(folder: Path) -> Iterator[Finding]:
    """With real weights, and each side's own normalisation, logits are within 1e-3 of timm's."""
    for name in [*(f"{name}.{tag}" for name, tag in MODELS.items() if tag), PORTED]:
        images = pictures(2, 3, 224, 224)
        ours = driver.run("pretrained", f"timm/{name}", folder, images)["logits"]
        with torch.no_grad():
            theirs = timm.create_model(name, pretrained=True).eval()(normalized(images))
        yield f"{name}: logits", (ours - theirs).abs().max().item(), 1e-3


def torch_step(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The loss, the buffers, and each parameter's gradient under the parameter's name."""
    model = copy.deepcopy(model).to(images.dtype).train()
    loss = nn.functional.cross_entropy(model(images), labels)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))
    return {"loss": loss.detach(), **gradients, **dict(model.named_buffers())}


def step(folder: Path, precision: str = "f32") -> Iterator[Finding]:
    """Against float64, a training step's error is within 4 times that of PyTorch's float32.

    An error is the Euclidean distance over all tensors of a kind. One value that rounds to the
    other side of a ReLU's kink changes it many times over, for either framework, and either can hit
    the loss by luck. So each batch gives its own ratio, and the median of those is used.
    """
    for name in MODELS:
        model = timm.create_model(name, num_classes=10)
        for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.uniform_(norm.bias, -0.5, 0.5)
        save_file(model.state_dict(), folder / "start.safetensors")
        kinds = {
            "loss": ["loss"],
            "gradients": [key for key, _ in model.named_parameters()],
            "running statistics": [key for key, _ in model.named_buffers()],
        }
        errors = torch.zeros(STEP_BATCHES, len(kinds), 2, dtype=torch.float64)
        for batch in range(STEP_BATCHES):
            images, labels = normalized(pictures(4, 3, 64, 72)), torch.randint(10, (4,))
            job: dict[str, Any] = {"classes": 10, "labels": labels, "precision": precision}
            loss = driver.run("step", name, folder, images, **job)["loss"]
            ours = {"loss": torch.tensor(loss), **load_file(folder / "after.safetensors")}
            exact = torch_step(model, images.double(), labels)
            with torch.autocast("cpu", enabled=precision == "bf16"):
                single = torch_step(model, images, labels)
            for kind, keys in enumerate(kinds.values()):
                for side, got in enumerate((ours, single)):
                    squares = sum((got[key].double() - exact[key]).square().sum() for key in keys)
                    errors[batch, kind, side] = squares**0.5
        ratios = (errors[..., 0] / errors[..., 1]).nanmedian(0).values
        for label, ratio in zip(kinds, ratios, strict=True):
            yield f"{name}: error ratio of {label}", ratio.item(), 4


def bf16(folder: Path) -> Iterator[Finding]:
    """Against float64, a bf16 step's gradients are no further off than those of autocast."""
    ratios = [ratio for what, ratio, _ in step(folder, "bf16") if what.endswith("gradients")]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    yield f"median model's error ratio of gradients ({spread})", float(np.median(ratios)), 1


def saved_by_us(name: str, folder: Path, images: torch.Tensor) -> dict[str, Any]:
    return driver.run("save", name, folder, images, classes=7, labels=torch.arange(len(images)) % 7)


def saving(folder: Path) -> Iterator[Finding]:
    """timm loads a model that we trained and saved, strictly, and gives our logits."""
    for name in MODELS:
        images = pictures(8, 3, 96, 72)
        ours = saved_by_us(name, folder, images)["logits"]
        model = timm.create_model(name, num_classes=7)
        model.load_state_dict(load_file(folder / "model.safetensors"), strict=True)
        with torch.no_grad():
            theirs = model.eval()(normalized(images))
        yield f"{name}: logits", (ours - theirs).abs().max().item(), 1e-3


def export(folder: Path) -> Iterator[Finding]:
    """Each runtime gives our logits within 1e-4 of their range, and in int8 about ours."""
    shapes = {"mobilenet_mini": (1, 28, 28), "every_op": (2, 12, 10), "custom_blocks": (2, 12, 10)}
    for name in [*MODELS, *shapes]:
        images = pictures(8, *shapes.get(name, (3, 96, 72)))
        ours = saved_by_us(name, folder, images)
        for model in (Onnx(folder / "model.onnx"), Tflite(folder / "int8.tflite")):
            assert model.labels == ours["classes"]
            assert model.preprocessing["size"] == list(images.shape[2:])
        if name == "every_op":
            devices.compile_header(folder)
        yield from on_devices(name, folder, images, ours, 0.03)


def on_devices(
    name: str, folder: Path, images: torch.Tensor, ours: dict[str, Any], int8_limit: float
) -> Iterator[Finding]:
    limits = {"logits": ("float", 1e-4), "int8": ("int8", int8_limit)}
    for key, errors in devices.errors(folder, images, ours).items():
        worst = max(errors, key=lambda it: errors[it])
        yield (
            f"{name}: {limits[key][0]} in {len(errors)} runtimes, worst {worst}",
            errors[worst],
            limits[key][1],
        )
    for header in folder.glob("*.h"):
        header.unlink()


def ops(folder: Path) -> Iterator[Finding]:
    """Each single op gives PyTorch's values within 1e-5 of their size, and runs on devices."""
    images = 2 * torch.randn(5, 12, 6, 10)
    ours = driver.run("ops", "", folder, images)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    exported = dict(zip(names, session.run(None, {"images": images.numpy()}), strict=True))
    expected = single_ops.outputs(images, load_file(folder / "model.safetensors"))
    assert expected.keys() == exported.keys()
    for name, theirs in (expected | single_ops.losses(images)).items():
        channels_last = theirs.movedim(1, -1) if theirs.dim() else theirs
        errors = [(torch.tensor(ours[name]) - channels_last.flatten()).abs().max()]
        if name in exported:
            assert exported[name].shape == theirs.shape, name
            errors.append((torch.tensor(exported[name]) - theirs).abs().max())
        yield name, (torch.stack(errors).max() / theirs.abs().max()).item(), 1e-5
    images = torch.rand_like(images)
    for name in expected:
        yield from on_devices(name, folder, images, driver.run("op", name, folder, images), 0.01)


def feeding(folder: Path) -> Iterator[Finding]:
    """With the manual's `pixels`, the runtimes give the probabilities that `predict` does."""
    binary = os.environ["PARITY_BINARY"]
    kinds: dict[str, Callable[[NDArray[np.float32]], Image.Image]] = {
        "photos": lambda x: Image.fromarray((255 * x[..., :3]).astype(np.uint8)),
        "12 bits": lambda x: Image.fromarray((4095 * x[..., 0]).astype(np.uint16)),
        "white icons": lambda x: Image.fromarray((255 * x ** [0, 0, 0, 2]).astype(np.uint8)),
    }

    def run(arguments: str) -> str:
        return subprocess.check_output([binary, *arguments.split()], cwd=folder, text=True)

    for (kind, draw), fit in zip(kinds.items(), ["pad", "crop", "stretch"], strict=True):
        for index, image in enumerate(pictures(16, 4, 45, 80).permute(0, 2, 3, 1).numpy()):
            (folder / f"data/{index % 2}").mkdir(parents=True, exist_ok=True)
            draw(image).save(folder / f"data/{index % 2}/{index}.png")
        run(f"train --data data --size 32 --fit {fit} --epochs 5 --overwrite")
        run("export run/model.safetensors --onnx model.onnx --tflite model.tflite")
        run("export run/model.safetensors --tflite int8.tflite --int8 --data data")
        lines = list(map(json.loads, run("predict run/model.safetensors data --json").splitlines()))
        for file, limit in [("model.onnx", 0.02), ("model.tflite", 0.02), ("int8.tflite", 0.1)]:
            model, error = (Onnx if "onnx" in file else Tflite)(folder / file), 0.0
            for line in lines:
                [logits] = model.outputs(pixels(folder / line["path"], model.preprocessing, 3))
                theirs = torch.tensor(logits[0]).softmax(0)[line["top"][0]["index"]].item()
                error = max(error, abs(theirs - line["top"][0]["probability"]))
            yield f"{kind}, with --fit {fit}: a probability of {file}", error, limit


CHECKS = [counts, pretrained, step, bf16, saving, export, ops, feeding]


def main(wanted: list[str]) -> None:
    checks = {check.__name__: check for check in CHECKS}
    if not checks.keys() >= set(wanted):
        sys.exit(f"the checks are {', '.join(checks)}")
    failures = 0
    for name in wanted or checks:
        print(name, flush=True)
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            for what, value, limit in checks[name](Path(folder)):
                passes = value <= limit
                failures += not passes
                verdict = "ok" if passes else "FAILED"
                print(f"  {what:<62}{value:>9.3g}  limit {limit:<7g}{verdict}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
