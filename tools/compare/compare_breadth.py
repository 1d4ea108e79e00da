"""Every op, layer and optimizer on inputs that nothing was tuned to: beside PyTorch, and at ten
times the input. An op is a name and its settings, which tools/compare/breadth reads."""

import json
import os
import subprocess
from argparse import Namespace
from collections.abc import Iterator

from contenders import Peer, Record, built, print_header, print_row, verdict

Shape = tuple[int, ...]

# The most that our time may be of PyTorch's, and that ten times the input may cost.
SLOWEST = 1.1
STEEPEST = 13
# Seconds that a timing needs to be steady.
STEADY_S = 0.1

LARGE = (16, 57, 61, 72)
IMAGES: list[Shape] = [
    (2, 9, 11, 20),
    LARGE,
    (16, 151, 149, 1),
    (4, 7, 5, 4096),
    (1, 45, 37, 88),
    (512, 5, 5, 40),
    (1, 1024, 1024, 3),
]
ON_IMAGES = """relu, relu6, hard_sigmoid, hard_swish, sigmoid, silu, scale, dropout,
    stochastic_depth, add, add c, add nhw, subtract, multiply, multiply c, multiply nc,
    multiply nhw, concat, sum, mean, sum_axis 0, sum_axis 2, mean_axis 3, global_avg_pool, flatten,
    reshape, batch_norm, max_pool 3 2, avg_pool 3 2, conv 24 1 1, conv 24 3 2, dilated_conv 8 3 2,
    depthwise 1 3 1, depthwise 2 5 2, squeeze_excite, separable, inverted, fused_inverted,
    universal, nchw_conv 24 1, nchw_depthwise 3, array_max_pool 3 2, gelu, leaky_relu, tanh, exp,
    log, sqrt, abs, clamp, divide, divide c, divide nhw, minimum, maximum c, softmax, log_softmax,
    slice 1, slice 3, split, permute 0 2 1 3, permute 0 3 1 2, permute 3 2 1 0, pad,
    channel_shuffle 2, channel_shuffle 8, resize_nearest 200, resize_bilinear 200,
    resize_bilinear 60, layer_norm, group_norm 4, grouped_conv 48 3 2, grouped_conv 96 1 8,
    conv_transpose 8 2, conv_transpose 24 4"""
LOGITS: list[Shape] = [(3, 7), (1, 4096), (512, 1001), (100_000, 2), (190, 21_841)]
ON_LOGITS = """cross_entropy, weighted_cross_entropy, soft_cross_entropy, binary_cross_entropy,
    mean_squared_error, huber_loss, focal_loss, kl_divergence, softmax, log_softmax"""
# A batch of matrices.
MATRICES: list[Shape] = [(3, 5, 7), (128, 49, 64), (16, 784, 96), (2048, 9, 16), (1, 300, 500)]
# The number of parameters, and the length of each.
PARAMETERS: list[Shape] = [(3, 50), (2000, 37), (170, 23_000), (1, 4_000_000)]
ON_PARAMETERS = "sgd, nesterov, adamw, clip_norm, initialize"
MODEL = "mobilenetv3_small_100"
PHOTO = (1, 200, 184, 3)

BOTH, FORWARD = [False, True], [False]
# Ops, their shapes, and whether the backward pass is timed too.
BESIDE_PYTORCH: list[tuple[str, list[Shape], list[bool]]] = [
    (ON_IMAGES, IMAGES, BOTH),
    ("nchw_input", IMAGES, FORWARD),
    (ON_LOGITS, LOGITS, BOTH),
    ("linear 1, linear 1001", [(3, 7), (1, 1283), (512, 1283), (37, 4096)], BOTH),
    ("matmul 49, matmul 5", MATRICES, BOTH),
    ("deep_linear 2000", [(5, 24)], BOTH),
    ("deep_conv 2000", [(2, 5, 7, 12)], BOTH),
    (f"model {MODEL}", [PHOTO, (512, 20, 20, 1), (1, 1024, 1024, 3)], BOTH),
    (ON_PARAMETERS, PARAMETERS, FORWARD),
    (f"save {MODEL}, load {MODEL}, export {MODEL}", [PHOTO], FORWARD),
    ("save efficientnet_b0, load efficientnet_b0", [PHOTO], FORWARD),
    (f"classify {MODEL}", [PHOTO, (50, *PHOTO[1:])], FORWARD),
]
# Ops, their shape, and the axis that grows.
GROWING: list[tuple[str, Shape, int | None]] = [
    (f"{ON_IMAGES}, nchw_input", LARGE, 0),
    ("batch_norm, max_pool 3 2, global_avg_pool, inverted", (1, 400, 401, 24), 1),
    ("batch_norm, depthwise 1 3 1, conv 24 1 1, mean_axis 3", (16, 25, 23, 410), 3),
    (ON_LOGITS, LOGITS[-1], 0),
    ("linear 1001", (512, 1283), 1),
    (ON_PARAMETERS, PARAMETERS[1], 0),
    (ON_PARAMETERS, PARAMETERS[-1], 1),
    (f"model {MODEL}, classify {MODEL}", (8, *PHOTO[1:]), 0),
    ("deep_linear 2000", (5, 24), None),
    ("deep_conv 2000", (2, 5, 7, 12), None),
]


def chosen(ops: str, options: Namespace) -> Iterator[str]:
    for op in map(str.strip, ops.split(",")):
        if not options.only or {op, op.split()[0]} & set(options.only.split(",")):
            yield op


def ours(threads: int, case: Record) -> Record:
    """Each case gets a process of its own, so that its peak memory is its own."""
    command = [built("--workspace", "--bin", "breadth"), json.dumps(case)]
    env = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    answer: Record = json.loads(subprocess.check_output(command, env=env))
    return answer


def text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.{3 if seconds < 1e-3 else 2}f}"


def race(threads: int, peer: Peer, case: Record, rounds: int) -> tuple[float, float]:
    """Our best time and PyTorch's. Unless we are ahead, both get further and longer turns: the
    threads of a new process can share one core for its first tens of milliseconds."""
    mine = theirs = float("inf")
    for _ in range(rounds):
        answers = peer.ask(case, rest_s=0.01), ours(threads, case)
        assert answers[0]["sizes"] == answers[1]["sizes"], f"the work differs: {case} {answers}"
        theirs, mine = min(theirs, answers[0]["seconds"]), min(mine, answers[1]["seconds"])
        if mine < 0.9 * theirs:
            break
        case = case | {"seconds": STEADY_S}
    return mine, theirs


def library(threads: int, options: Namespace) -> None:
    title = f"Breadth, threads: {threads}. The ratio is our time over PyTorch's."
    print_header(title, "Op", "Input", "Backward too", "ms", "PyTorch", "Ratio", "Target")
    peer, ratios = Peer("torch_breadth", threads), []
    for ops, shapes, modes in BESIDE_PYTORCH:
        for shape, op, training in (
            (shape, op, mode) for shape in shapes for op in chosen(ops, options) for mode in modes
        ):
            case = {"op": op, "shape": shape, "training": training, "seconds": options.seconds}
            mine, theirs = race(threads, peer, case, options.rounds)
            ratios.append(mine / theirs)
            figures = milliseconds(mine), milliseconds(theirs), f"{ratios[-1]:.2f}"
            met = verdict(ratios[-1] <= SLOWEST)
            print_row(op, text(shape), "yes" if training else "no", *figures, met)
    peer.close()
    if ratios:
        missed, median = sum(ratio > SLOWEST for ratio in ratios), sorted(ratios)[len(ratios) // 2]
        print(f"\n{len(ratios)} cases, {missed} missed, median ratio {median:.2f}.")


def grown(op: str, shape: Shape, axis: int | None, factor: int) -> Record:
    """With no axis, it is the op's depth that grows."""
    if axis is None:
        name, depth = op.split()
        return {"op": f"{name} {factor * int(depth)}", "shape": shape}
    return {"op": op, "shape": (*shape[:axis], factor * shape[axis], *shape[axis + 1 :])}


def scaling(threads: int, options: Namespace) -> None:
    title = f"Ten times the input, forward and backward, threads: {threads}."
    print_header(title, "Op", "Input", "Grown", "ms", "Time", "Memory", "Target")
    shared = {"training": True, "seconds": options.seconds}
    for ops, shape, axis in GROWING:
        for op in chosen(ops, options):
            # A steep first pair may only have left the cache, so a larger one follows.
            for start in (1, 4):
                small, large = (grown(op, shape, axis, start * factor) for factor in (1, 10))
                before, after = (ours(threads, case | shared) for case in (small, large))
                time, memory = (after[key] / before[key] for key in ("seconds", "mb"))
                if is_met := max(time, memory) <= STEEPEST:
                    break
            change = large["op"] if axis is None else text(large["shape"])
            figures = milliseconds(before["seconds"]), f"{time:.1f}x", f"{memory:.1f}x"
            print_row(small["op"], text(small["shape"]), change, *figures, verdict(is_met))
