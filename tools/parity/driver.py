"""Runs mobigrad's side of a check, which is driver.rs."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import torch


def run(
    task: str,
    model: str,
    folder: Path,
    images: torch.Tensor,
    *,
    width: float = 1.0,
    classes: int = 1000,
    labels: torch.Tensor | None = None,
    precision: str = "f32",
) -> dict[str, Any]:
    """Hands over NCHW `images`, and returns the results. Logits come as a tensor."""
    channels_last = images.permute(0, 2, 3, 1).contiguous()
    channels_last.numpy().tofile(folder / "images.f32")
    job = {
        "task": task,
        "model": model,
        "folder": str(folder),
        "shape": list(channels_last.shape),
        "width": width,
        "classes": classes,
        "labels": [] if labels is None else labels.tolist(),
        "precision": precision,
    }
    command = [os.environ["PARITY_DRIVER"], json.dumps(job)]
    results: dict[str, Any] = json.loads(subprocess.check_output(command))
    for key in results.keys() & {"logits", "int8"}:
        results[key] = torch.tensor(results[key]).view(len(images), -1)
    return results
