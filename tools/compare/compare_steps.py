"""Whole steps against eager PyTorch, `torch.compile` and ONNX Runtime."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from contenders import (
    ROOT,
    Peer,
    Record,
    bench,
    built,
    json_lines,
    print_header,
    print_row,
    rust_peer,
    verdict,
)

MODELS = [
    "mobilenetv1_100",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "mobilenetv4_conv_small",
    "efficientnet_b0",
]
COLUMNS = ("Work", "Images/s", "Of FMA peak", "Eager", "Compiled", "Ratio", "Target")


def cases(options: Namespace, rows: list[tuple[str, int, int]], infer: bool) -> list[Record]:
    keys = ("model", "size", "batch")
    chosen = [row for row in rows if not options.only or row[0] in options.only.split(",")]
    shared = {"infer": infer, "seconds": options.seconds}
    return [dict(zip(keys, row, strict=True)) | shared for row in chosen]


def our_step(threads: int, case: Record) -> Record:
    flags = [f"--{key}={case[key]}" for key in ("model", "size", "batch", "seconds")]
    return bench("step", threads, *flags, *["--infer"] * case["infer"])[0]


def race(sides: list[Callable[[], Record]], rounds: int) -> list[Record]:
    """Each side's fastest result. The sides take turns."""
    turns = [[side() for side in sides] for _ in range(rounds)]
    return [max(each, key=lambda r: r["images_per_s"]) for each in zip(*turns, strict=True)]


def engines(options: Namespace) -> list[str]:
    return ["eager"] if options.eager_only else ["eager", "compile"]


def cells(work: str, ours: Record, peers: list[Record], peak: float) -> list[str]:
    rates = [peer["images_per_s"] for peer in peers]
    ratio, share = ours["images_per_s"] / max(rates), ours["gflops_per_s"] / peak
    shown = [f"{rate:.0f}" for rate in rates] + ["-"] * (2 - len(rates))
    figures = [f"{ours['images_per_s']:.0f}", f"{share:.0%}", *shown, f"{ratio:.2f}x"]
    return [work, *figures, verdict(ratio >= 2 or share >= 0.7)]


def label(case: Record) -> str:
    return f"{case['model']}, {case['size']} px, batch {case['batch']}"


def fma_peak(threads: int) -> float:
    """The best of a few probes, since a disturbed one would flatter our share of it."""
    return max(float(bench("machine", threads)[0]["fma_gflops_per_s"]) for _ in range(3))


def training(threads: int, options: Namespace) -> None:
    rows = [(model, 224, 32) for model in MODELS]
    rows += [(MODELS[1], 96, 32), (MODELS[2], 96, 32), (MODELS[1], 224, 8)]
    peak = fma_peak(threads)
    print_header(f"Training, threads: {threads}, FMA peak {peak:.0f} GFLOP/s.", *COLUMNS)
    peers = [Peer("torch_step", threads, engine) for engine in engines(options)]
    for case in cases(options, rows, infer=False):
        sides = [partial(peer.ask, case) for peer in peers]
        *theirs, ours = race([*sides, partial(our_step, threads, case)], options.rounds)
        print_row(*cells(label(case), ours, theirs, peak))
    for peer in peers:
        peer.close()


def example(threads: int, options: Namespace) -> None:
    def run_example() -> Record:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--epochs=2", f"--threads={threads}"]
            epochs = json_lines(built("--example", "train_mobilenet"), *flags, cwd=folder)
        return max(epochs, key=lambda epoch: epoch["images_per_s"])

    peak = fma_peak(threads)
    print_header(f"The example, threads: {threads}, FMA peak {peak:.0f} GFLOP/s.", *COLUMNS)
    peers = [Peer("torch_mini", threads, engine) for engine in engines(options)]
    [images] = (ROOT / "data").rglob("train-images-idx3-ubyte.gz")
    sides = [partial(peer.ask, {"data": str(images.parent), "epochs": 2}) for peer in peers]
    *theirs, ours = race([*sides, run_example], options.rounds)
    print_row(*cells("train_mobilenet", ours, theirs, peak))
    for peer in peers:
        peer.close()


def rust_peers(threads: int, options: Namespace) -> None:
    case = {"model": "mobilenet_mini", "size": 28, "batch": 64, "infer": False}
    title = f"Training {label(case)}, threads: {threads}."
    print_header(title, "Library", "Images/s", "mobigrad's lead")
    names = ["burn", "candle"]
    sides = [partial(rust_peer, name, threads, options.seconds) for name in names]
    sides.append(partial(our_step, threads, case | {"seconds": options.seconds}))
    rates = [result["images_per_s"] for result in race([*sides], options.rounds)]
    for name, rate in zip([*names, "mobigrad"], rates, strict=True):
        print_row(name, f"{rate:.0f}", f"{rates[-1] / rate:.1f}x")


def inference(threads: int, options: Namespace) -> None:
    rows = [(model, 224, batch) for batch in (32, 1) for model in MODELS]
    peak = fma_peak(threads)
    title = f"Inference, threads: {threads}, FMA peak {peak:.0f} GFLOP/s."
    print_header(title, *COLUMNS, "ONNX Runtime", "Ratio", "Target")
    peers = [Peer("torch_step", threads, engine) for engine in [*engines(options), "onnxruntime"]]
    for case in cases(options, rows, infer=True):
        sides = [partial(peer.ask, case) for peer in peers]
        *theirs, onnx, ours = race([*sides, partial(our_step, threads, case)], options.rounds)
        ratio = ours["images_per_s"] / onnx["images_per_s"]
        against_onnx = [f"{onnx['images_per_s']:.0f}", f"{ratio:.2f}x", verdict(ratio >= 1)]
        print_row(*cells(label(case), ours, theirs, peak), *against_onnx)
    for peer in peers:
        peer.close()


def memory(threads: int, options: Namespace) -> None:
    """PyTorch runs without the allocator settings here, because they inflate its memory."""
    print_header("Peak memory of a training step.", "Work", "MB", "PyTorch", "Share", "Target")
    for case in cases(options, [(model, 224, 32) for model in MODELS], infer=False):
        peer = Peer("torch_step", threads, "eager", env={})
        theirs = peer.ask(case | {"seconds": 0})["peak_rss_mb"]
        peer.close()
        ours = our_step(threads, case)["peak_rss_mb"]
        figures = f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"
        print_row(label(case), *figures, verdict(3 * ours <= theirs))


def evenness(threads: int, options: Namespace) -> None:
    """The checks that need no peer: start-up, scaling, and a model that nothing was tuned to."""
    print_header("Evenness.", "Check", "Measured", "Target")
    case = {"model": MODELS[1], "size": 224, "batch": 32, "infer": False}
    case |= {"seconds": options.seconds}
    own = case | {"model": ROOT / "tools/compare/untuned.toml", "size": "160x120"}
    runs = [(threads, case), (1, case), (threads, own), (threads, case | {"size": "160x120"})]
    sides: list[Callable[[], Record]] = [partial(our_step, *run) for run in runs]
    many, one, untuned, nearest = race(sides, options.rounds)
    steps = many["first_step_s"] / many["step_s"]
    print_row("Start to end of first step", f"{steps:.2f} steady steps", verdict(steps < 2))
    gain, peak_gain = many["images_per_s"] / one["images_per_s"], fma_peak(threads) / fma_peak(1)
    measured = f"{gain:.2f}x, FMA peak {peak_gain:.2f}x"
    print_row(f"{threads} threads against 1", measured, verdict(gain >= 0.9 * peak_gain))
    share = untuned["gflops_per_s"] / nearest["gflops_per_s"]
    measured = f"{share:.0%} of MobileNetV2's GFLOP/s"
    print_row("`untuned.toml` at 160 x 120", measured, verdict(share >= 0.8))
