"""Installs and starts the two sides of a comparison."""

import functools
import json
import os
import subprocess
import time
import venv
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("MOBIGRAD_PEERS", Path.home() / ".cache/mobigrad-peers"))
PACKAGES = {"torch": ["torch", "timm", "onnx", "onnxruntime", "openvino"], "tf": ["tensorflow-cpu"]}
# With these a peer stops faulting pages in at every step. mobigrad gets no settings.
AT_ITS_BEST = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=4000000000"
    ":glibc.malloc.trim_threshold=16000000000:glibc.malloc.mmap_max=0",
}
HELD_TO_AVX2 = {
    "MOBIGRAD_SIMD": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}

Record = dict[str, Any]


def python_with(framework: str) -> Path:
    """The Python of a virtual environment that has `framework`, made on first use."""
    home = PEERS / framework
    python = home / "bin/python"
    module = PACKAGES[framework][-1].removesuffix("-cpu")
    if not any(home.glob(f"lib/*/site-packages/{module}")):
        venv.create(home, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[framework]], check=True)
    return python


class Peer:
    """A script of `peers/` that stays alive, so that it can take turns with mobigrad."""

    def __init__(self, script: str, *arguments: object, env: dict[str, str] = AT_ITS_BEST) -> None:
        command = [python_with(script.split("_")[0]), ROOT / "tools/compare/peers" / f"{script}.py"]
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            env=os.environ | env | {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request: Record, rest_s: float = 0.1) -> Record:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer: Record = json.loads(self.process.stdout.readline())
        time.sleep(rest_s)  # its threads spin for a moment
        return answer

    def close(self) -> None:
        self.process.communicate()


@functools.cache
def built(*target: str) -> str:
    """The executable of a cargo target, built as `cargo run` builds it."""
    command = ["cargo", "build", "--quiet", "--message-format=json", *target]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])


def rust_peer(name: str, threads: int, seconds: float) -> Record:
    """One timing by the crate in `rust_peers/`, which is compiled for this very CPU."""
    manifest, target = ROOT / "tools/compare/rust_peers/Cargo.toml", PEERS / "rust"
    command = ["cargo", "run", "--quiet", "--release", "--locked", f"--manifest-path={manifest}"]
    env = {"RUSTFLAGS": "-C target-cpu=native", "RAYON_NUM_THREADS": str(threads)}
    command += [f"--target-dir={target}", "--", name, str(seconds)]
    answer: Record = json.loads(
        subprocess.check_output(command, env=os.environ | AT_ITS_BEST | env)
    )
    return answer


def json_lines(*command: object, cwd: str | None = None) -> list[Record]:
    output = subprocess.check_output([*map(str, command), "--json"], cwd=cwd, text=True)
    return [json.loads(line) for line in output.splitlines()]


def bench(what: str, threads: int, *arguments: object) -> list[Record]:
    return json_lines(built("--bin", "mobigrad"), "bench", what, "--threads", threads, *arguments)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
