"""Whole steps against eager and compiled PyTorch, ONNX Runtime and OpenVINO."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from statistics import geometric_mean, median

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
PRECISIONS = ["f32", "bf16"]


def cases(options: Namespace, rows: list[tuple[str, int, int]], infer: bool) -> list[Record]:
    keys = ("model", "size", "batch")
    chosen = [row for row in rows if not options.only or row[0] in options.only.split(",")]
    shared = {"infer": infer, "seconds": options.seconds}
    return [dict(zip(keys, row, strict=True)) | shared for row in chosen]


def our_step(threads: int, case: Record, precision: str = "f32") -> Record:
    flags = [f"--{key}={case[key]}" for key in ("model", "size", "batch", "seconds")]
    flags += [f"--precision={precision}", *["--infer"] * case["infer"]]
    return bench("step", threads, *flags)[0]


def turns(sides: Sequence[Callable[[], Record]], rounds: int) -> list[list[Record]]:
    """Each side's results. The sides take turns."""
    results = [[side() for side in sides] for _ in range(rounds)]
    return [list(each) for each in zip(*results, strict=True)]


def middle(results: list[Record], key: str = "images_per_s") -> float:
    return float(median(result[key] for result in results))


def race(sides: Sequence[Callable[[], Record]], rounds: int) -> list[Record]:
    """Each side's result of median speed."""
    speed = itemgetter("images_per_s")
    return [sorted(each, key=speed)[len(each) // 2] for each in turns(sides, rounds)]


def lead(ours: list[Record], peers: list[list[Record]]) -> tuple[float, str]:
    """The median of the rounds' ratios to the fastest peer, and that with their range."""
    pairs = zip(ours, max(peers, key=middle), strict=True)
    ratios = [own["images_per_s"] / other["images_per_s"] for own, other in pairs]
    return median(ratios), f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def rates(sides: list[list[Record]]) -> list[str]:
    return [f"{middle(results):.0f}" for results in sides]


def torch_settings(options: Namespace) -> list[tuple[str, str]]:
    """Without AVX-512, PyTorch's bf16 is many times slower than its f32, and is left out."""
    engines = ["eager"] if options.eager_only else ["eager", "compile"]
    return list(product(engines, PRECISIONS[:1] if options.avx2 else PRECISIONS))


def label(case: Record) -> str:
    return f"{case['model']}, {case['size']} px, batch {case['batch']}"


def fma_peak(threads: int) -> float:
    """The best of a few probes, since a disturbed one would flatter our share of it."""
    return max(float(bench("machine", threads)[0]["fma_gflops_per_s"]) for _ in range(3))


def training(threads: int, options: Namespace) -> None:
    rows = [(model, 224, 32) for model in MODELS]
    rows += [(MODELS[1], 96, 32), (MODELS[2], 96, 32), (MODELS[1], 224, 8)]
    peak, settings, leads = fma_peak(threads), torch_settings(options), []
    title = f"Training, images/s, threads: {threads}, FMA peak {peak:.0f} GFLOP/s."
    columns = [*PRECISIONS, *map(" ".join, settings), "Lead in f32", "Lead in bf16"]
    print_header(title, "Work", *columns, "f32 of the peak")
    peers = [Peer("torch_step", threads, *setting) for setting in settings]
    for case in cases(options, rows, infer=False):
        sides = [partial(peer.ask, case) for peer in peers]
        sides += [partial(our_step, threads, case, precision) for precision in PRECISIONS]
        *theirs, single, half = turns(sides, options.rounds)
        ratios, shown = zip(lead(single, theirs), lead(half, theirs), strict=True)
        share = f"{middle(single, 'gflops_per_s') / peak:.0%}"
        print_row(label(case), *rates([single, half, *theirs]), *shown, share)
        leads += [ratios] * ((case["size"], case["batch"]) == (224, 32))
    for precision, each in zip(PRECISIONS, zip(*leads, strict=True), strict=False):
        print(f"\nAt 224 px and batch 32 in {precision}: {geometric_mean(each):.2f}x.")
    for peer in peers:
        peer.close()


def example(threads: int, options: Namespace) -> None:
    def run_example() -> Record:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--epochs=2", f"--threads={threads}"]
            epochs = json_lines(built("--example", "train_mobilenet"), *flags, cwd=folder)
        return max(epochs, key=lambda epoch: epoch["images_per_s"])

    settings = torch_settings(options)
    title = f"The example, images/s, threads: {threads}."
    print_header(title, "Work", "mobigrad", *map(" ".join, settings), "Lead")
    peers = [Peer("torch_mini", threads, *setting) for setting in settings]
    [images] = (ROOT / "data").rglob("train-images-idx3-ubyte.gz")
    sides = [partial(peer.ask, {"data": str(images.parent), "epochs": 2}) for peer in peers]
    *theirs, ours = turns([*sides, run_example], options.rounds)
    print_row("train_mobilenet", *rates([ours, *theirs]), lead(ours, theirs)[1])
    for peer in peers:
        peer.close()


def rust_peers(threads: int, options: Namespace) -> None:
    case = {"model": "mobilenet_mini", "size": 28, "batch": 64, "infer": False}
    title = f"Training {label(case)}, threads: {threads}."
    print_header(title, "Library", "Images/s", "mobigrad's lead")
    names = ["burn", "candle"]
    sides = [partial(rust_peer, name, threads, options.seconds) for name in names]
    sides.append(partial(our_step, threads, case | {"seconds": options.seconds}))
    speeds = [result["images_per_s"] for result in race(sides, options.rounds)]
    for name, rate in zip([*names, "mobigrad"], speeds, strict=True):
        print_row(name, f"{rate:.0f}", f"{speeds[-1] / rate:.1f}x")


def inference(threads: int, options: Namespace) -> None:
    """Our f32 is held against the best peer in f32, and our bf16 against the best of all."""
    rows = [(model, 224, batch) for batch in (32, 1) for model in MODELS]
    settings = [*torch_settings(options), ("onnxruntime", "f32")]
    settings += [("openvino", precision) for precision in PRECISIONS]
    columns = [*PRECISIONS, *map(" ".join, settings), "Lead in f32", "Lead in bf16"]
    print_header(f"Inference, images/s, threads: {threads}.", "Work", *columns)
    peers = [Peer("torch_step", threads, *setting) for setting in settings]
    for case in cases(options, rows, infer=True):
        sides = [partial(peer.ask, case) for peer in peers]
        sides += [partial(our_step, threads, case, precision) for precision in PRECISIONS]
        *theirs, single, half = turns(sides, options.rounds)
        exact = [it for it, setting in zip(theirs, settings, strict=True) if "f32" in setting]
        leads = lead(single, exact)[1], lead(half, theirs)[1]
        print_row(label(case), *rates([single, half, *theirs]), *leads)
    for peer in peers:
        peer.close()


def memory(threads: int, options: Namespace) -> None:
    """PyTorch runs without the allocator settings here, because they inflate its memory."""
    title = "Peak memory of a training step, MB."
    print_header(title, "Work", *PRECISIONS, "PyTorch in f32", "Share in f32", "Share in bf16")
    for case in cases(options, [(model, 224, 32) for model in MODELS], infer=False):
        peer = Peer("torch_step", threads, "eager", env={})
        theirs = peer.ask(case | {"seconds": 0})["peak_rss_mb"]
        peer.close()
        ours = [our_step(threads, case, precision)["peak_rss_mb"] for precision in PRECISIONS]
        shares = (f"{mb / theirs:.3f}" for mb in ours)
        print_row(label(case), *(f"{mb:.0f}" for mb in [*ours, theirs]), *shares)


def cores(threads: int, options: Namespace) -> None:
    """The predicted speedup on many cores, and at `threads` the real one beside it."""
    rows = [(MODELS[1], 224, 32), (MODELS[2], 224, 32), (MODELS[1], 96, 32)]
    rows += [("mobilenet_mini", 28, 64), (MODELS[0], 160, 32), (MODELS[5], 192, 16)]
    counts = [threads, 6, 8, 10, 12, 16, 64]
    print_header("Speedup over one core.", "Work", f"Real at {threads}", *map(str, counts))
    for case in cases(options, rows, infer=False):
        flags = [f"--{key}={case[key]}" for key in ("model", "size", "batch", "seconds")]
        profile = partial(json_lines, built("--bin", "mobigrad"), "profile", "--gbps=80", *flags)
        predicted = [profile(f"--cores={count}")[0]["scheduled_speedup"] for count in counts]
        many, one = turns([partial(our_step, it, case) for it in (threads, 1)], options.rounds)
        print_row(label(case), lead(many, [one])[1], *(f"{it:.1f}" for it in predicted))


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
