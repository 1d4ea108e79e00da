"""Times a step of a timm model. Usage: torch_step.py THREADS ENGINE [f32|bf16]

An engine is eager, compile, onnxruntime or openvino. A training step is forward, loss, backward and
SGD with momentum, on a batch that is in memory. An inference step is forward and loss, and forward
alone for the last two.
"""

import functools
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from timing import Request, median_seconds, serve

threads, engine = int(sys.argv[1]), sys.argv[2]
precision = sys.argv[3] if sys.argv[3:] else "f32"


def as_onnx(model: torch.nn.Module, images: torch.Tensor) -> bytes:
    file = io.BytesIO()
    torch.onnx.export(model, (images,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def openvino_step(model: torch.nn.Module, images: torch.Tensor) -> Callable[[], object]:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    compiled = core.compile_model(core.read_model(as_onnx(model, images)), "CPU", settings)
    request, inputs = compiled.create_infer_request(), [images.numpy()]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def onnxruntime_step(model: torch.nn.Module, images: torch.Tensor) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(as_onnx(model, images), options)
    inputs = {"x": images.numpy()}
    return lambda: session.run(None, inputs)


@functools.lru_cache(maxsize=1)
def prepare(name: str, size: int, batch: int, infer: bool) -> Callable[[], object]:
    model = timm.create_model(name).train(not infer)
    images, labels = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))
    if engine == "onnxruntime":
        return onnxruntime_step(model, images)
    if engine == "openvino":
        return openvino_step(model, images)
    model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = images.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    torch.compiler.reset()
    network = torch.compile(model) if engine == "compile" else model

    def step() -> None:
        with torch.set_grad_enabled(not infer), torch.autocast("cpu", enabled=precision == "bf16"):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        if not infer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return step


def measure(case: Request) -> dict[str, float]:
    step = prepare(case["model"], case["size"], case["batch"], case["infer"])
    rate = case["batch"] / median_seconds(step, case["seconds"])
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"images_per_s": rate, "peak_rss_mb": int(peak_kb) / 1024}


torch.set_num_threads(threads)
torch.set_flush_denormal(True)
serve(measure)
