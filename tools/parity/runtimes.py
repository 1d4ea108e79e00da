"""Every real interpreter that runs an exported file."""

import re
import sys
from pathlib import Path

from ai_edge_litert.interpreter import OpResolverType
from tflite_micro import runtime

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from run_exported import Floats, Onnx, Tflite, from_levels, pixels, to_levels

__all__ = ["Floats", "Micro", "Onnx", "Tflite", "pixels", "without_xnnpack"]


def without_xnnpack(path: Path) -> Tflite:
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Tflite(path, experimental_op_resolver_type=resolver)


class Micro(Tflite):
    """TFLite Micro on the bytes of the C array beside `path`, in the arena that that states."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        source = path.with_suffix(".h").read_text()
        [arena] = re.findall(r"_ARENA_BYTES (\d+)", source)
        model = bytes(map(int, source.rsplit("{", 1)[1].split(",")[:-1]))
        self.micro = runtime.Interpreter.from_bytes(model, arena_size=int(arena))

    def outputs(self, images: Floats) -> list[Floats]:
        self.micro.set_input(to_levels(images, self.input), 0)
        self.micro.invoke()
        outputs = enumerate(self.interpreter.get_output_details())
        return [from_levels(self.micro.get_output(place), details) for place, details in outputs]
