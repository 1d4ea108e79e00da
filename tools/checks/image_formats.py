"""Compares mobigrad's decoding of every PNG and JPEG under a folder with Pillow's.

A file may be refused. One that is read must match, and PngSuite's invalid files (x*.png) must not
be read.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps

TOLERANCE = 2.0


def reference(path: Path) -> npt.NDArray[np.float64]:
    """Pillow's pixels: upright, rounded to 8 bits, and over white."""
    image = ImageOps.exif_transpose(Image.open(path))
    transparent = image.info.get("transparency")
    if image.mode.startswith("I"):
        wide = np.asarray(image, np.float64)
        grey = np.where(wide == transparent, 255, np.round(wide / 257))
        return np.stack([grey] * 3, axis=-1)
    if path.suffix == ".png" and transparent is not None and image.mode in ("L", "RGB"):
        # Pillow leaves the transparent colour at the file's bit depth.
        depth = path.read_bytes()[24]
        if depth < 8:
            image.info["transparency"] = transparent * 255 // (2**depth - 1)
        elif depth == 16:
            image.info["transparency"] = tuple(value >> 8 for value in transparent)
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")), np.float64)[..., :3]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--decoder", default="target/debug/decode_images")
    args = parser.parse_args()
    paths = sorted(path for path in args.folder.rglob("*") if path.suffix in (".png", ".jpg"))
    differences, faults = [], []
    with tempfile.TemporaryDirectory() as decoded:
        subprocess.run([args.decoder, decoded, *paths], check=True)
        for path in paths:
            output = Path(decoded, path.name + ".png")
            if not output.exists():
                continue
            if path.match("x*.png"):
                faults.append(f"{path.name}: invalid, and was read")
                continue
            ours, theirs = np.asarray(Image.open(output).convert("RGB")), reference(path)
            differences.append(np.abs(ours - theirs).mean() if ours.shape == theirs.shape else 255)
            if differences[-1] > TOLERANCE:
                faults.append(f"{path.name}: differs by {differences[-1]:.2f}/255")
    print(f"{len(differences)} of {len(paths)} read, worst mean {max(differences):.2f}/255")
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
