"""The style picture's file, signed so that kmem can tell it from a file of the learner's."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from kmem.support import files
from kmem.support.errors import KmemError


def write(png: bytes, path: Path) -> None:
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", "kmem")
    file = io.BytesIO()
    Image.open(io.BytesIO(png)).save(file, "png", pnginfo=signature)
    files.write(path, file.getvalue())


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        software = image.info.get("Software", "")
        dpi = round(image.info.get("dpi", [0])[0])
        from_first_release = software.startswith("Matplotlib") and (image.width, dpi) == (1105, 130)  # unsigned
        if software == "kmem" or from_first_release:
            return
    raise KmemError(f"{path} is not a picture that kmem made, and is left as it is. Choose another name.")
