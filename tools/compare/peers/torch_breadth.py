"""Answers the cases of tools/compare/breadth with PyTorch. Usage: torch_breadth.py THREADS

An op on images gets the better of the channels-last and channels-first layouts, and the optimizers
are the fused ones.
"""

import copy
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from timing import Request, serve
from torch import Tensor, nn
from torch_layers import layer

Work = Callable[[], object]
# The ways to do a case, and the numbers of its outputs and parameters.
Ways = tuple[list[Work], list[int]]
CHANNELS_LAST = torch.channels_last
UPDATES: dict[str, Callable[[list[Tensor]], Work]] = {
    "sgd": lambda each: torch.optim.SGD(each, 1e-3, 0.9, weight_decay=0.01, fused=True).step,
    "nesterov": lambda each: torch.optim.SGD(each, 1e-3, 0.9, 0, 0.01, True, fused=True).step,
    "adamw": lambda each: torch.optim.AdamW(each, 1e-3, weight_decay=0.01, fused=True).step,
    "clip_norm": lambda each: lambda: nn.utils.clip_grad_norm_(each, 1.0, foreach=True),
    "initialize": lambda each: lambda: [nn.init.uniform_(one, -1, 1) for one in each],
}


class Uncounted(float):
    """The seconds that a piece of work leaves out of its time."""


@functools.lru_cache(maxsize=1)
def noise(*shape: int) -> Tensor:
    return torch.rand(shape) - 0.5


@functools.lru_cache(maxsize=1)
def in_each_layout(op: str, *shape: int) -> list[tuple[nn.Module, Tensor]]:
    module, x = layer(op, list(shape)), noise(*shape)
    if op in ("log", "sqrt"):
        x = x + 1
    if len(shape) != 4:
        return [(module, x)]
    x = x.permute(0, 3, 1, 2)
    if op.startswith("nchw_"):
        return [(module, x.contiguous())]
    if op.startswith("permute"):
        return [(module, x)]  # from the other layout it is another permutation
    other: Any = copy.deepcopy(module)
    return [(module, x.contiguous()), (other.to(memory_format=CHANNELS_LAST), x)]


def count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def prepare(case: Request, module: nn.Module, x: Tensor) -> tuple[Work, Tensor]:
    """The work, and its output."""
    module.train(case["training"])
    x = x.detach().requires_grad_(case["training"])
    leaves, y = [x, *module.parameters()], module(x)
    dy, arrays = torch.empty_like(y), []
    if case["op"].startswith(("nchw_conv", "nchw_depthwise")):
        # The target allows for converting a pass's two arrays. Training is three passes.
        arrays = [x.detach(), y.detach()] * (3 if case["training"] else 1)

    def train() -> Uncounted:
        output, start = module(x), time.perf_counter()
        dy.fill_(0.3)  # as the rest of a network would, which evicts what the forward pass left
        uncounted = Uncounted(time.perf_counter() - start)
        gradients = torch.autograd.grad(output, leaves, dy)
        if len(leaves) <= 2:
            for gradient in gradients:
                written_out(gradient)
        return uncounted

    def with_conversions() -> object:
        for array in arrays:
            array.clone(memory_format=CHANNELS_LAST)
        return work()

    work: Work = train if case["training"] else lambda: module(x)
    return with_conversions if arrays else work, y


def written_out(gradient: Tensor) -> Tensor:
    """A sum's or a concatenation's gradient is a view, which `backward` would copy into `grad`."""
    is_dense = gradient.is_contiguous() or gradient.is_contiguous(memory_format=CHANNELS_LAST)
    return gradient if is_dense else gradient.clone()


def passes(case: Request) -> Ways:
    forms = in_each_layout(case["op"], *case["shape"])
    works, outputs = zip(*(prepare(case, *form) for form in forms), strict=True)
    return list(works), [outputs[0].numel(), count(forms[0][0])]


def update(case: Request) -> Ways:
    number, length = case["shape"]
    parameters = [noise(length).clone().requires_grad_() for _ in range(number)]
    for parameter in parameters:
        parameter.grad = torch.ones(length)
    return [UPDATES[case["op"]](parameters)], [0, number * length]


def whole_model(case: Request, path: Path) -> Ways:
    action, name = case["op"].split()
    (model, x), (channels_last, _) = in_each_layout(f"model {name}", *case["shape"])
    pixels = torch.full(case["shape"], 9, dtype=torch.uint8)

    def durably(write: Callable[[], object]) -> None:
        """Ours is on the disk when the call returns."""
        write()
        with path.open("rb") as file:
            os.fsync(file.fileno())

    def save() -> None:
        safetensors.torch.save_file(model.state_dict(), path)

    def export() -> None:
        torch.onnx.export(model, (x,), path, dynamo=False)

    def classify() -> object:
        images = (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.22
        return channels_last(images).softmax(1).topk(5)

    model.eval()
    channels_last.eval()
    save()
    works: dict[str, Work] = {
        "save": lambda: durably(save),
        "load": lambda: model.load_state_dict(safetensors.torch.load_file(path)),
        "export": lambda: durably(export),
        "classify": classify,
    }
    return [works[action]], [0, count(model)]


def once(work: Work) -> float:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start - (result if isinstance(result, Uncounted) else 0)


def median(work: Work, budget_s: float) -> float:
    end, times = time.perf_counter() + budget_s, [once(work) for _ in range(3)]
    while time.perf_counter() < end:
        times.append(once(work))
    return statistics.median(times)


def measure(case: Request) -> dict[str, Any]:
    name = case["op"].split()[0]
    with tempfile.TemporaryDirectory() as folder, torch.set_grad_enabled(case["training"]):
        if name in UPDATES:
            works, sizes = update(case)
        elif name in ("save", "load", "export", "classify"):
            works, sizes = whole_model(case, Path(folder) / "model")
        else:
            works, sizes = passes(case)
        # One run warms each way up. A way that is far behind even so is dropped.
        first = [once(work) for work in works]
        close = [w for w, s in zip(works, first, strict=True) if s < 3 * min(first) + 0.005]
        seconds = min(median(work, case["seconds"]) for work in close)
    return {"seconds": seconds, "sizes": sizes}


torch.set_num_threads(int(sys.argv[1]))
torch.set_flush_denormal(True)
serve(measure)
