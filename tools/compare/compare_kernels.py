"""The kernels against PyTorch and TensorFlow."""

import random
from argparse import Namespace
from statistics import geometric_mean

from contenders import AT_ITS_BEST, Peer, Record, bench, print_header, print_row, verdict

SHAPE_KEYS = ("op", "window", "stride", "padding", "multiplier", "out_channels")


def race(shape: Record, threads: int, peers: list[Peer], options: Namespace) -> list[Record]:
    """Our best line for each pass, with the best peer's `peer_ms`. The sides take turns."""
    flags = [f"--{key.replace('_', '-')}={shape[key]}" for key in SHAPE_KEYS if key in shape]
    flags += ["--input=" + "x".join(map(str, shape["input"])), f"--seconds={options.seconds}"]
    ours: dict[str, Record] = {}
    theirs: dict[str, float] = {}
    for _ in range(options.rounds):
        answers = [peer.ask(shape | {"seconds": options.seconds}) for peer in peers]
        for line in bench("kernels", threads, *flags):
            name = line["pass"]
            ours[name] = min(line, ours.get(name, line), key=lambda line: line["ms"])
            theirs[name] = min([theirs.get(name, float("inf"))] + [ms[name] for ms in answers])
        # A peer that is far behind in every pass cannot become the one to beat.
        is_close = [any(ms[name] < 1.5 * theirs[name] for name in ms) for ms in answers]
        peers = [peer for peer, close in zip(peers, is_close, strict=True) if close]
    return [line | {"peer_ms": theirs[name]} for name, line in ours.items()]


def roofline_share(line: Record, machine: Record) -> float:
    """Backprop-filter only reads, so the read bandwidth bounds it."""
    only_reads = line["pass"] == "backprop_filter"
    bandwidth = machine["read_gb_per_s" if only_reads else "memory_gb_per_s"]
    compute = line["gflops_per_s"] / machine["fma_gflops_per_s"]
    return float(max(compute, line["gb_per_s"] / bandwidth))


def standard_shapes(threads: int, options: Namespace) -> None:
    chosen = [f"--shapes={options.only}"] if options.only else []
    shapes = {line["shape"]: line for line in bench("kernels", threads, "--seconds=0", *chosen)}
    peers = [Peer("torch_kernels", threads)]
    for onednn in () if options.torch_only else "01":
        peers += [Peer("tf_kernels", threads, env=AT_ITS_BEST | {"TF_ENABLE_ONEDNN_OPTS": onednn})]
    for peer in peers:
        peer.ask(draw(random.Random(0)) | {"seconds": 0})  # waits until it has started
    [machine] = bench("machine", threads)
    title = f"Kernels on {machine}.\nA cell is our ms, the best peer's over ours, and the share of"
    print_header(f"{title} the roofline.", "Shape", "Forward", "Input gradient", "Filter gradient")
    filters, missed = [], 0
    for name, shape in shapes.items():
        cells = []
        for line in race(shape, threads, peers, options):
            ratio, share = line["peer_ms"] / line["ms"], roofline_share(line, machine)
            is_met = (ratio >= 2 or share >= 0.8) and (shape["op"] != "conv" or ratio >= 1 / 1.1)
            cell = f"{line['ms']:.2f}, {ratio:.1f}x, {share:.0%}"
            cells.append(cell if is_met else f"**{cell}**")
            missed += not is_met
            if name.startswith("conv") and line["pass"] == "backprop_filter":
                filters.append((ratio, share, max(ratio / 3, share / 0.9)))
        print_row(name, *cells, *[""] * (3 - len(cells)))
    print(f"\nPasses short of both 2x and 80% of the roofline (in bold): {missed}.")
    if filters:
        ratio, share, reached = map(geometric_mean, zip(*filters, strict=True))
        print(f"Depthwise backprop-filter, geometric mean: {ratio:.2f}x, {share:.0%} of the")
        print(f"roofline, {reached:.0%} of the lower of 3x and 90%: {verdict(reached >= 1)}.")
    for peer in peers:
        peer.close()


def draw(rng: random.Random) -> Record:
    sizes = [2 * rng.randint(3, 40) + 1 for _ in range(2)]
    channels = rng.choice([24, 40, 72, 88, 120, 184, 200, 328])
    op: Record = rng.choice([{"op": "depthwise", "multiplier": 1}] * 2 + [{"op": "max-pool"}])
    return op | {
        "input": [rng.choice([1, 1, 3, 8, 20]), *sizes, channels],
        "window": rng.choice([3, 5, 7]),
        "stride": rng.choice([1, 2]),
        "padding": rng.choice(["same", "same", "valid"]),
    }


def random_shapes(threads: int, options: Namespace) -> None:
    rng, peer, ratios = random.Random(options.seed), Peer("torch_kernels", threads), []
    title = f"Random shapes, seed {options.seed}, threads: {threads}. PyTorch's time over ours."
    print_header(title, "Op", "Input", "Window, stride, padding", "Each pass")
    for shape in (draw(rng) for _ in range(20)):
        passes = [line["peer_ms"] / line["ms"] for line in race(shape, threads, [peer], options)]
        window = f"{shape['window']}, {shape['stride']}, {shape['padding']}"
        print_row(shape["op"], shape["input"], window, ", ".join(f"{r:.1f}x" for r in passes))
        ratios += passes
    worst, mean = min(ratios), geometric_mean(ratios)
    print(f"\nWorst {worst:.2f}x, geometric mean {mean:.2f}x: {verdict(worst >= 1)}.")
    peer.close()
