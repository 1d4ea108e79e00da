"""The timing loop and the request loop that all peers share."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Request = dict[str, Any]


def median_seconds(work: Callable[[], object], budget_s: float) -> float:
    """Median time of `work` after two warm-up runs, over at least five runs and `budget_s`."""
    work()
    work()
    times: list[float] = []
    while len(times) < 5 or sum(times) < budget_s:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(answer: Callable[[Request], dict[str, float]]) -> None:
    """Answers each JSON line of standard input, so that the caller can alternate peers."""
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
