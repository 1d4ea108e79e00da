"""Times PyTorch's kernels, in milliseconds a pass. Usage: torch_kernels.py THREADS

Each figure is the better of the channels-last and channels-first layouts. SAME is run as symmetric
padding, which gives the same output size and work for an odd window.
"""

import sys
from collections.abc import Callable

import torch
from timing import Request, median_seconds, serve

aten = torch.ops.aten
Passes = dict[str, Callable[[], object]]


def placement(shape: Request) -> tuple[list[int], list[int], list[int], bool]:
    """Stride, padding, dilation, and False for `transposed` or `ceil_mode`."""
    pad = shape["window"] // 2 if shape["padding"] == "same" else 0
    return [shape["stride"]] * 2, [pad] * 2, [1, 1], False


def convolution(shape: Request, x: torch.Tensor, layout: torch.memory_format) -> Passes:
    channels, window = x.shape[1], shape["window"]
    groups = channels if shape["op"] == "depthwise" else 1
    outputs = shape.get("out_channels") or channels * shape["multiplier"]
    w = torch.randn(outputs, channels // groups, window, window).contiguous(memory_format=layout)
    geometry = (*placement(shape), [0, 0], groups)
    dy = torch.randn_like(aten.convolution(x, w, None, *geometry))

    def backward(wanted: list[bool]) -> Callable[[], object]:
        return lambda: aten.convolution_backward(dy, x, w, None, *geometry, wanted)

    return {
        "forward": lambda: aten.convolution(x, w, None, *geometry),
        "backprop_input": backward([True, False, False]),
        "backprop_filter": backward([False, True, False]),
    }


def max_pool(shape: Request, x: torch.Tensor) -> Passes:
    geometry = ([shape["window"]] * 2, *placement(shape))
    y, argmax = aten.max_pool2d_with_indices(x, *geometry)
    dy = torch.randn_like(y)
    return {
        "forward": lambda: aten.max_pool2d_with_indices(x, *geometry),
        "argmax_grad": lambda: aten.max_pool2d_with_indices_backward(dy, x, *geometry, argmax),
    }


def measure(shape: Request) -> dict[str, float]:
    best: dict[str, float] = {}
    for layout in (torch.channels_last, torch.contiguous_format):
        x = torch.randn(shape["input"]).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        passes = max_pool(shape, x) if shape["op"] == "max-pool" else convolution(shape, x, layout)
        for name, work in passes.items():
            ms = 1e3 * median_seconds(work, shape["seconds"])
            best[name] = min(ms, best.get(name, ms))
    return best


torch.set_num_threads(int(sys.argv[1]))
serve(measure)
