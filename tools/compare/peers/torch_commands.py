"""Does the work of mobigrad's commands with PyTorch. Usage: torch_commands.py THREADS

The time runs from making the model to the result, and leaves out Python's start and its imports.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from timing import Request, serve
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

CLASSES = 3


def draw_photos(request: Request) -> None:
    """Smooth noise as JPEG files, in class folders. A fifth as many again are for validation."""
    rng = np.random.default_rng(0)
    for split, count in [("train", request["images"]), ("val", request["images"] // 5)]:
        for index in range(count):
            path = Path(request["data"], split, str(index % CLASSES), f"{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(rng.integers(256, size=(40, 50, 3), dtype=np.uint8))
            coarse.resize((500, 375)).save(path, quality=90)


def network(request: Request, is_trained: bool = True) -> nn.Module:
    model: Any = timm.create_model(request["model"], num_classes=CLASSES)
    if is_trained:
        model.load_state_dict(safetensors.torch.load_file(request["weights"]))
    laid_out: nn.Module = model.to(memory_format=torch.channels_last)
    return laid_out


def pipeline(size: int, augments: bool = False) -> transforms.Compose:
    random = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    centred = [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)]
    scaled = [transforms.ToTensor(), transforms.Normalize(0.45, 0.22)]
    return transforms.Compose([*(random if augments else centred), *scaled])


def read(path: str, size: int) -> Image.Image:
    """Decodes a JPEG at the smallest scale that will do."""
    image = Image.open(path)
    image.draft("RGB", (size * 8 // 7,) * 2)
    return image.convert("RGB")


def batches(request: Request, split: str, augments: bool = False) -> DataLoader[Any]:
    size, folder = request["size"], Path(request["data"], split)
    images = ImageFolder(folder, pipeline(size, augments), loader=lambda path: read(path, size))
    return DataLoader(images, 32, shuffle=augments, num_workers=request["workers"])


@torch.no_grad()
def likeliest(model: nn.Module, request: Request, split: str) -> None:
    for images, _ in batches(request, split):
        model.eval()(images).softmax(1).topk(CLASSES)


@torch.no_grad()
def predict_one(request: Request) -> None:
    image = pipeline(request["size"])(read(request["image"], request["size"]))
    network(request).eval()(image[None]).softmax(1).topk(CLASSES)


def train(request: Request) -> None:
    model = network(request, is_trained=False)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for images, labels in batches(request, "train", augments=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
        optimizer.step()
    likeliest(model, request, "val")
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, Path(request["data"]).with_suffix(".pt"))


def export(request: Request) -> None:
    images, path = torch.zeros(1, 3, request["size"], request["size"]), request["onnx"]
    torch.onnx.export(network(request).eval(), (images,), path, dynamo=False)


def measure(request: Request) -> dict[str, float]:
    start = time.perf_counter()
    {
        "draw_photos": draw_photos,
        "train": train,
        "eval": lambda request: likeliest(network(request), request, "val"),
        "predict": lambda request: likeliest(network(request), request, "train"),
        "predict, one image": predict_one,
        "export": export,
    }[request["command"]](request)
    return {"seconds": time.perf_counter() - start}


torch.set_num_threads(int(sys.argv[1]))
torch.set_flush_denormal(True)
serve(measure)
