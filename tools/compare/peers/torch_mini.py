"""Trains mobilenet_mini as the example does, and gives the best epoch's images a second.

Usage: torch_mini.py THREADS eager|compile f32|bf16
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
import torch
from timing import Request, serve
from torch import nn

BATCH = 64


def load(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        raw = gzip.decompress((folder / f"train-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(raw, np.uint8, offset=header))

    images = read("images-idx3", 16).view(-1, 1, 28, 28)
    return (images / 255 - 0.286) / 0.353, read("labels-idx1", 8).long()


def conv(inputs: int, outputs: int, size: int, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True)]


def separable(inputs: int, outputs: int) -> list[nn.Module]:
    return conv(inputs, inputs, 3, groups=inputs) + conv(inputs, outputs, 1)


def measure(request: Request) -> dict[str, float]:
    images, labels = load(Path(request["data"]))
    rates = []
    for _ in range(request["epochs"]):
        start = time.perf_counter()
        for batch in torch.randperm(len(images)).split(BATCH):
            with torch.autocast("cpu", enabled=sys.argv[3] == "bf16"):
                logits = network(images[batch])
                loss = nn.functional.cross_entropy(logits, labels[batch], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rates.append(len(images) / (time.perf_counter() - start))
    return {"images_per_s": max(rates)}


torch.set_num_threads(int(sys.argv[1]))
torch.set_flush_denormal(True)
model = nn.Sequential(
    *conv(1, 32, 3), *separable(32, 64), nn.MaxPool2d(3, 2, 1),
    *separable(64, 128), *separable(128, 128), nn.MaxPool2d(3, 2, 1),
    *separable(128, 256), *separable(256, 256),
    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10),
).to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # fmt: skip
network = torch.compile(model, dynamic=False) if sys.argv[2] == "compile" else model
optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.02, fused=True)
serve(measure)
