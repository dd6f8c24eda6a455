"""JPEG 2000 streams at half their resolution, which leaves the finest wavelets undecoded."""

import io

import numpy as np
from PIL import Jpeg2KImagePlugin

from slidemeter.slides.slide import Pixels


def decode_halved(stream: bytes) -> Pixels:
    """Raises ValueError for a stream that is damaged, or has only one resolution."""
    try:
        with Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(stream)) as image:
            image.reduce = 1
            image.load()
            return np.asarray(image)
    except (SyntaxError, OSError) as error:
        raise ValueError(error) from error


def can_be_halved(stream: bytes) -> bool:
    try:
        return decode_halved(stream).shape[2:] == (3,)
    except ValueError:
        return False
