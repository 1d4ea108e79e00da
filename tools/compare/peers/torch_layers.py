"""PyTorch's form of each op and layer in ../breadth/layers.rs. Images are NCHW in shape."""

import math
from collections.abc import Callable
from functools import partial

import timm
import torch
import torchvision
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional

# Where each NHWC axis is.
AXES = [0, 2, 3, 1]


class Function(nn.Module):
    """An op as a layer, with any further operands. One that is a parameter gets a gradient."""

    def __init__(self, op: Callable[..., Tensor], operand: Tensor | None = None) -> None:
        super().__init__()
        self.op = op
        self.operand = operand if isinstance(operand, nn.Parameter | None) else nn.Buffer(operand)

    def forward(self, x: Tensor) -> Tensor:
        return self.op(x) if self.operand is None else self.op(x, self.operand)


class Shortcut(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x


def unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    """A convolution, its norm and its activation."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True)]


def layer(op: str, shape: list[int]) -> nn.Module:
    """`shape` is the input's, with the channels last."""
    name, *words = op.split()
    c, wide = shape[-1], min(3 * shape[-1], 136)
    labels = torch.arange(shape[0]) * 31 % c

    def binary(function: Callable[..., Tensor], axes: str = "nhwc") -> nn.Module:
        n, h, w, c = (size if axis in axes else 1 for size, axis in zip(shape, "nhwc", strict=True))
        return Function(function, nn.Parameter(torch.rand(n, c, h, w)))

    def projection() -> list[nn.Module]:
        return unit(wide, c, 1)[:2]

    def depthwise(channels: int, stride: int = 1) -> list[nn.Module]:
        return unit(channels, channels, 3, stride, channels)

    def resize(mode: str, percent: int) -> nn.Module:
        return nn.Upsample(tuple(-(-side * percent // 100) for side in shape[1:3]), mode=mode)

    def part(axis: int) -> nn.Module:
        """A slice is a view, which its reader would have to copy. Ours is that copy."""
        start = shape[axis] // 4
        return Function(lambda x: x.narrow(AXES[axis], start, shape[axis] - start).clone())

    def swap_halves(x: Tensor) -> Tensor:
        """Both sides write the parts out, as they do every op's outputs."""
        return torch.cat([half.clone() for half in x.split([c // 2, c - c // 2], 1)[::-1]], 1)

    def permute(*axes: int) -> nn.Module:
        order = [AXES[axis] for axis in axes]
        return Function(lambda x: x.permute(order).contiguous())

    def along_channels(module: nn.Module) -> nn.Module:
        return nn.Sequential(Function(lambda x: x.movedim(1, -1)), module)

    def divergence(x: Tensor, teacher: Tensor) -> Tensor:
        own, taught = (functional.log_softmax(logits / 2, 1) for logits in (x, teacher))
        return 4 * functional.kl_div(own, taught, reduction="batchmean", log_target=True)

    layers: dict[str, Callable[..., nn.Module]] = {
        "relu": nn.ReLU,
        "relu6": nn.ReLU6,
        "hard_sigmoid": nn.Hardsigmoid,
        "hard_swish": nn.Hardswish,
        "sigmoid": nn.Sigmoid,
        "silu": nn.SiLU,
        "gelu": nn.GELU,
        "leaky_relu": lambda: nn.LeakyReLU(0.1),
        "tanh": nn.Tanh,
        "exp": lambda: Function(torch.exp),
        "log": lambda: Function(torch.log),
        "sqrt": lambda: Function(torch.sqrt),
        "abs": lambda: Function(torch.abs),
        "clamp": lambda: Function(lambda x: x.clamp(-0.2, 0.3)),
        "divide": partial(binary, torch.div),
        "minimum": partial(binary, torch.minimum),
        "maximum": partial(binary, torch.maximum),
        "softmax": lambda: nn.Softmax(1),
        "log_softmax": lambda: nn.LogSoftmax(1),
        "slice": part,
        "split": lambda: Function(swap_halves),
        "permute": permute,
        "pad": lambda: nn.ZeroPad2d((1, 2, 2, 1)),
        "channel_shuffle": lambda groups: nn.ChannelShuffle(math.gcd(c, groups)),
        "resize_nearest": partial(resize, "nearest"),
        "resize_bilinear": partial(resize, "bilinear"),
        "layer_norm": lambda: along_channels(nn.LayerNorm(c)),
        "group_norm": lambda groups: nn.GroupNorm(math.gcd(c, groups), c),
        "grouped_conv": lambda outputs, size, groups: nn.Conv2d(
            c, outputs, size, 1, size // 2, groups=math.gcd(c, groups), bias=False
        ),
        "conv_transpose": lambda outputs, size: nn.ConvTranspose2d(
            c, outputs, size, 2, (size - 2) // 2, bias=False
        ),
        "matmul": lambda columns: Function(
            torch.matmul, nn.Parameter(torch.rand(shape[0], c, columns))
        ),
        "huber_loss": lambda: Function(nn.HuberLoss(delta=0.5), torch.rand(shape)),
        "focal_loss": lambda: Function(
            partial(torchvision.ops.sigmoid_focal_loss, reduction="mean"), torch.rand(shape)
        ),
        "kl_divergence": lambda: Function(divergence, torch.rand(shape)),
        "add": partial(binary, torch.add),
        "subtract": partial(binary, torch.sub),
        "multiply": partial(binary, torch.mul),
        "concat": partial(binary, lambda x, y: torch.cat([x, y], 1)),
        "scale": lambda: Function(lambda x: x * 0.3),
        "sum": lambda: Function(torch.sum),
        "mean": lambda: Function(torch.mean),
        "sum_axis": lambda axis: Function(lambda x: x.sum(AXES[axis])),
        "mean_axis": lambda axis: Function(lambda x: x.mean(AXES[axis])),
        "global_avg_pool": lambda: nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten,
        "reshape": lambda: nn.Flatten(2),
        "dropout": lambda: nn.Dropout(0.2),
        "stochastic_depth": lambda: DropPath(0.2),
        "batch_norm": lambda: nn.BatchNorm2d(c),
        "max_pool": lambda size, stride: nn.MaxPool2d(size, stride, size // 2),
        "avg_pool": lambda size, stride: nn.AvgPool2d(size, stride, size // 2),
        "conv": lambda outputs, size, stride: nn.Conv2d(c, outputs, size, stride, size // 2),
        "dilated_conv": lambda outputs, size, dilation: nn.Conv2d(
            c, outputs, size, 1, size // 2 * dilation, dilation, bias=False
        ),
        "depthwise": lambda multiplier, size, stride: unit(c, c * multiplier, size, stride, c)[0],
        "linear": lambda outputs: nn.Linear(c, outputs),
        "squeeze_excite": lambda: timm.layers.SEModule(
            c, rd_channels=10, gate_layer="hard_sigmoid"
        ),
        "separable": lambda: nn.Sequential(*depthwise(c), *unit(c, wide, 1)),
        "inverted": lambda: Shortcut(*unit(c, wide, 1), *depthwise(wide), *projection()),
        "fused_inverted": lambda: nn.Sequential(*unit(c, wide, 3, 2), *projection()),
        "universal": lambda: nn.Sequential(
            *depthwise(c)[:2], *unit(c, wide, 1), *depthwise(wide, 2), *projection()
        ),
        "cross_entropy": lambda: Function(functional.cross_entropy, labels),
        "weighted_cross_entropy": lambda: Function(
            nn.CrossEntropyLoss(torch.full([c], 0.5), label_smoothing=0.1), labels
        ),
        "soft_cross_entropy": lambda: Function(functional.cross_entropy, torch.rand(shape)),
        "binary_cross_entropy": lambda: Function(nn.BCEWithLogitsLoss(), torch.rand(shape)),
        "mean_squared_error": lambda: Function(functional.mse_loss, torch.rand(shape)),
        "deep_linear": lambda depth: nn.Sequential(
            *(part for _ in range(depth) for part in (nn.Linear(c, c), nn.ReLU(inplace=True)))
        ),
        "deep_conv": lambda depth: nn.Sequential(
            *(part for _ in range(depth) for part in unit(c, c, 1)[:2])
        ),
        "model": lambda model: timm.create_model(model, in_chans=c),
        "nchw_conv": lambda outputs, size: unit(c, outputs, size)[0],
        "nchw_depthwise": lambda size: unit(c, c, size, groups=c)[0],
        "nchw_input": lambda: Function(lambda x: x.clone(memory_format=torch.channels_last)),
        "array_max_pool": lambda size, stride: nn.MaxPool2d(size, stride, size // 2),
    }
    return layers[name](*(int(word) if word.isdigit() else word for word in words))
