"""A Python caller's inputs. Those in memory become temporary files, so that one way in serves."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import shapely

from slidemeter.api import geometry
from slidemeter.errors import (
    InputError,
    OutputError,
    ScaleError,
    SlidemeterError,
    UsageError,
    wrong,
)
from slidemeter.slides import open_slide
from slidemeter.slides.arrays import ArrayImage, is_array, write_mask
from slidemeter.tables import is_frame
from slidemeter_client.folders import safe_name

PathName = str | os.PathLike[str]
IMAGES = "a path, an array or a PIL image"


class Inputs:
    """Gives each input as a path. `in_memory` has the images that were written, by their paths."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._count = folder, 0
        self.in_memory: dict[Path, ArrayImage] = {}

    def image(self, given: object, parameter: str, name: str = "array") -> Path:
        if is_path(given):
            return path_of(given, parameter)
        if not is_array(given) or is_frame(given):
            raise wrong(parameter, IMAGES, given)
        image = ArrayImage.of(given)
        path = self.written(name, ".tif", image.write)
        self.in_memory[path] = image
        return path

    def drawing(self, given: object, name: str | None, image: Path | None) -> Path:
        """The mask or the outlines of some nuclei on `image`."""
        if is_path(given):
            return path_of(given, "path")
        if geometry.is_geometry(given):
            return self._geojson(given, name or "outlines", image)
        if not is_array(given) or is_frame(given):
            raise wrong("path", f"a mask or outlines: {IMAGES}, {geometry.KINDS}", given)
        return self.written(name or "mask", ".tif", partial(write_mask, given))

    def regions(self, given: object, image: Path | None) -> Path | None:
        if given is None or is_path(given):
            return optional_path(given, "roi")
        if is_box(given):
            given = shapely.box(*box_of(given, "roi"))
        if not geometry.is_geometry(given):
            raise wrong("roi", f"a path, a box (left, top, right, bottom), {geometry.KINDS}", given)
        try:
            return self._geojson(given, "roi", image)
        except InputError as error:
            raise UsageError(f"roi: {error}") from error

    def option(self, name: str, given: Any, image: Path | None) -> str:
        """One of an assay's own options, whose file may be a table or geometry in memory."""
        if geometry.is_geometry(given):
            return str(self._geojson(given, name, image))
        if is_frame(given):
            return str(self.written(name, ".csv", partial(given.to_csv, index=False)))
        if not (is_path(given) or isinstance(given, Real)):
            raise wrong(name, "a word, a path or a table", given)
        return str(given)

    def written(self, name: str, ending: str, write: Callable[[Path], object]) -> Path:
        """A new file. Each has a folder of its own, so that names may repeat."""
        self._count += 1
        path = self.folder / str(self._count) / f"{safe_name(name)}{ending}"
        try:
            path.parent.mkdir()
            write(path)
        except OSError as error:
            raise OutputError(
                f"a temporary file cannot be written ({error}); set TMPDIR to a folder with room"
            ) from error
        return path

    def _geojson(self, given: object, name: str, image: Path | None) -> Path:
        origin = (0, 0)
        if image and image not in self.in_memory:
            with suppress(InputError):  # scoring names the cause
                origin = open_slide(image).bounds_origin
        text = geometry.as_geojson(given, origin)
        return self.written(name, ".geojson", lambda path: path.write_text(text))


@contextmanager
def taking_inputs() -> Iterator[Inputs]:
    """The temporary files last as long as this does, and no error names their folder."""
    with tempfile.TemporaryDirectory(prefix="slidemeter-") as folder:
        try:
            yield Inputs(Path(folder))
        except SlidemeterError as error:
            before, *rest = str(error).split(folder + os.sep)
            error.args = ("".join([before, *(each.partition(os.sep)[2] for each in rest)]),)
            raise


def each_input(given: Any) -> list[tuple[str | None, Any]]:
    """One input or several, each with its key if they are in a dict."""
    if is_path(given) or is_frame(given) or geometry.is_geometry(given):
        return [(None, given)]
    if isinstance(given, Mapping):
        return [(str(name), each) for name, each in given.items()]
    is_one_image = is_array(given) and getattr(given, "ndim", None) not in (1, 4)
    if is_one_image or not isinstance(given, Iterable) or isinstance(given, bytes | io.IOBase):
        return [(None, given)]
    return [(None, each) for each in given]


def require_scale(mpp: float | None) -> None:
    if mpp is None:
        raise ScaleError(
            "pixels in memory state no scale; give their µm per pixel, such as mpp=0.25 at 40x"
        )


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def path_of(given: Any, parameter: str) -> Path:
    if not is_path(given) or "\0" in str(given):
        raise wrong(parameter, "a path", given)
    return Path(given)


def optional_path(given: object, parameter: str) -> Path | None:
    return None if given is None else path_of(given, parameter)


def is_box(given: Any) -> bool:
    is_list = isinstance(given, list | tuple) or getattr(given, "ndim", None) == 1
    return is_list and len(given) == 4 and all(isinstance(each, Real) for each in given)


def box_of(given: Any, parameter: str) -> tuple[float, float, float, float]:
    """A box's (left, top, right, bottom), or the bounds of a geometry."""
    box = given.bounds if isinstance(given, shapely.Geometry) else given
    if is_box(box):
        left, top, right, bottom = map(float, box)
        if -1e9 < left < right < 1e9 and -1e9 < top < bottom < 1e9:
            return left, top, right, bottom
    raise wrong(parameter, "(left, top, right, bottom) in level-0 pixels, with an area", box)


def number_of(given: Any, parameter: str) -> float | None:
    if given is not None and (not isinstance(given, Real) or isinstance(given, bool)):
        raise wrong(parameter, "one number", given)
    return None if given is None else float(given)


def count_of(given: Any, parameter: str) -> int | None:
    if given is not None and not isinstance(given, Integral):
        raise wrong(parameter, "a whole number", given)
    return None if given is None else int(given)


def text_of(given: Any, parameter: str) -> str:
    """A name. A case from a table may be a number."""
    if not isinstance(given, str | Integral):
        raise wrong(parameter, "text", given)
    return str(given)


def flag_of(given: Any, parameter: str) -> bool:
    if not (isinstance(given, Integral) or getattr(given, "dtype", None) == "bool"):
        raise wrong(parameter, "True or False", given)
    return bool(given)


def names_of(given: Any, parameter: str) -> str | list[str]:
    """Names as one text with commas, or as a list."""
    if given is None or (isinstance(given, Iterable) and not isinstance(given, str | bytes)):
        return [text_of(each, parameter) for each in ([] if given is None else given)]
    return text_of(given, parameter)
