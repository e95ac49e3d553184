"""Small pictures that live inside the page."""

import base64
import io

from PIL import Image

from npucore.contracts.tensors import Array

_LONGEST_SIDE = 480


def thumbnail(pixels: Array) -> str:
    """A data URI."""
    step = max(
        1, max(pixels.shape) // (2 * _LONGEST_SIDE)
    )  # So a huge image is never copied whole.
    image = Image.fromarray(
        pixels[::step, ::step].squeeze(2) if pixels.shape[2] == 1 else pixels[::step, ::step]
    )
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
