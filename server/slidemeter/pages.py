"""Self-contained HTML pages. Every value is escaped, and a page may load nothing."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidemeter.tables import number


def render(template: str | Path, **values: Any) -> str:
    """Fill one of Slidemeter's templates, by its name, or the template in a file."""
    if isinstance(template, Path):
        return _compiled(template).render(values)
    return _environment().get_template(template).render(values)


def jpeg_address(rgb: NDArray[np.uint8]) -> str:
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getbuffer()).decode()}"


def overlay_address(kinds: NDArray[np.uint8], palette: Sequence[tuple[int, int, int, int]]) -> str:
    """An image in which each value has its RGBA colour."""
    image = Image.fromarray(np.ascontiguousarray(kinds))
    image.putpalette([level for colour in palette for level in colour], "RGBA")
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(encoded.getbuffer()).decode()}"


@cache
def _compiled(path: Path) -> jinja2.Template:
    return _environment().from_string(path.read_text("utf-8"))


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
