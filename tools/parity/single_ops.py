"""PyTorch's form of each output of single_ops.rs. Images are NCHW."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss


def outputs(x: Tensor, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    def of(layer: str) -> tuple[Tensor, Tensor | None]:
        return weights[f"{layer}.weight"], weights.get(f"{layer}.bias")

    def first(value: Tensor) -> Tensor:
        return value.movedim(-1, 1)

    last, transposed = x.movedim(1, -1), functional.conv_transpose2d
    return {
        "slice": x[:, 1:9, 2:5],
        "split": torch.cat(x.split([5, 7], 1)[::-1], 1),
        "concat": torch.cat([x.exp(), x], 3),
        "permute": first(last.permute(0, 3, 1, 2)),
        "pad": functional.pad(x, (3, 0, 1, 2, 2, 1)),
        "channel_shuffle": functional.channel_shuffle(x, 3),
        "grouped": functional.conv2d(x, *of("grouped"), 2, 1, groups=4),
        "doubling": transposed(x, *of("doubling"), 2, 1),
        "lopsided": transposed(x, *of("lopsided"), (2, 3), 1, (1, 0), dilation=(1, 2)),
        "sparse": transposed(x, *of("sparse"), 2, 0, 1),
        "nearest_whole": functional.interpolate(x, scale_factor=3),
        "nearest": functional.interpolate(x, (9, 4)),
        "bilinear_whole": functional.interpolate(x, scale_factor=2, mode="bilinear"),
        "bilinear": functional.interpolate(x, (9, 4), mode="bilinear"),
        "layer_norm": first(functional.layer_norm(last, [x.shape[1]], *of("layer_norm"))),
        "group_norm": functional.group_norm(x, 3, *of("group_norm")),
        "gelu": functional.gelu(x),
        "leaky_relu": functional.leaky_relu(x, 0.2),
        "tanh": x.tanh(),
        "softmax": x.softmax(1),
        "log_softmax": x.log_softmax(1),
        "exp": x.exp(),
        "log": (x.abs() + 0.1).log(),
        "sqrt": x.abs().sqrt(),
        "clamp": x.clamp(min=-0.5),
        "fake_quantize": torch.fake_quantize_per_tensor_affine(x, 0.01, -28, -128, 127),
        "divide": x[:, :1] / x.exp(),
        "minimum": x.minimum(x[:, :, :1]),
        "maximum": x.maximum(functional.channel_shuffle(x, 2)),
        "matmul": first(last @ last.mT),
        "shared_matmul": first(last @ weights["matrices"]),
    }


def losses(x: Tensor) -> dict[str, Tensor]:
    other = functional.channel_shuffle(x, 2)
    own, taught = ((logits / 3).log_softmax(1) for logits in (x, other))
    divergences = functional.kl_div(own, taught, reduction="none", log_target=True).sum(1)
    return {
        "kl_divergence": 9 * divergences.mean(),
        "huber": functional.huber_loss(x, other, delta=0.7),
        "focal": sigmoid_focal_loss(x, other.sigmoid(), 0.25, 1.5, "mean"),
    }
