"""Times training steps of a timm model, alone and under DistributedDataParallel on gloo.

Usage: torch_ddp.py MODEL CLASSES SIZE BATCH

Each of the two ranks has one thread, and a batch that is in memory. They talk over loopback.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import timm
import torch
from timing import Request, serve

name, (classes, size, batch) = sys.argv[1], map(int, sys.argv[2:])


def prepare(is_shared: bool) -> Callable[[], None]:
    model = timm.create_model(name, num_classes=classes)
    model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if is_shared:
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    images = torch.randn(batch, 3, size, size).to(memory_format=torch.channels_last)
    labels = torch.randint(classes, (batch,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    # The buckets are rebuilt in the second step.
    for _ in range(1 + is_shared):
        step()
    return step


def join(rank: int, store: str) -> Callable[[], None]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    return prepare(is_shared=True)


def follow(store: str, orders: Connection) -> None:
    step = join(1, store)
    while orders.recv():
        step()


def lead(store: str) -> None:
    context = multiprocessing.get_context("spawn")
    orders, sender = context.Pipe(duplex=False)
    follower = context.Process(target=follow, args=(store, orders), daemon=True)
    follower.start()
    steps = {2: join(0, store), 1: prepare(is_shared=False)}

    def measure(case: Request) -> dict[str, float]:
        ranks, start = case["ranks"], time.perf_counter()
        for _ in range(case["steps"]):
            if ranks == 2:
                sender.send(True)
            steps[ranks]()
        return {"images_per_s": ranks * batch * case["steps"] / (time.perf_counter() - start)}

    serve(measure)
    sender.send(False)
    follower.join()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        lead(f"{folder}/store")
