"""Self-contained HTML pages. Every value is escaped, and a page may load nothing."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidemeter.tables import number


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def jpeg_address(rgb: NDArray[np.uint8]) -> str:
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getbuffer()).decode()}"


def veil_address(veiled: NDArray[np.bool_]) -> str:
    """An image that greys out the true pixels of what lies under it."""
    image = Image.fromarray(veiled.view(np.uint8))
    image.putpalette([0, 0, 0, 0, 110, 118, 130, 70], "RGBA")
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(encoded.getbuffer()).decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("slidemeter"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["number"] = number
    return environment
