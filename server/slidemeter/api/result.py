"""A result as a Python program or a notebook gets it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from PIL import Image

import slidemeter_kernels as kernels
from slidemeter.api import inputs as given
from slidemeter.assays.statement import statement_of
from slidemeter.assays.subject import Subject
from slidemeter.drawing.views import Window
from slidemeter.errors import InputError, SlidemeterError, UsageError, wrong
from slidemeter.exports.overlay import Overlay, draw_overlay
from slidemeter.pages import jpeg_address, render
from slidemeter.results import result as held
from slidemeter.results.objects import Columns
from slidemeter.results.record import ImageRecord
from slidemeter.review.stored import StoredResult
from slidemeter.slides import Slide, open_slide
from slidemeter.slides.arrays import ArrayImage, is_array

if TYPE_CHECKING:
    import pandas as pd

LARGEST_OVERLAY_PX = 10_000
SHOWN_PX = 640
PARTS_SHOWN = 20
_TEMPLATE = Path(__file__).with_name("result.html")


class Result(held.Result):
    """The scores and objects of one slide or case. A notebook shows its findings and a picture.

    `document` is all of `result.json` as dictionaries, and `record` is the same with types.
    `folder` is where it is stored, or None if nothing was kept. The result stays whole even if a
    rerun replaces that folder.
    """

    _images: Sequence[Path | ArrayImage] = ()

    def overlay(
        self, box: Any = None, *, crop: int = 0, size_px: int = 1000, image: Any = None
    ) -> Image.Image:
        """A PIL image of the slide with its objects, classes and regions drawn on it.

        `box` is (left, top, right, bottom) in level-0 pixels, or a geometry whose bounds serve. It
        is cut to the slide, and is by default all of it. `crop` picks a case's image, from 0.
        `size_px` is the picture's longer side. `image` is the slide, as a path or an array, which
        a loaded result does not have. The picture's `info["legend"]` names the colours.
        """
        drawn = self._drawn(box, crop, size_px, image)
        drawn.picture.info["legend"] = drawn.legend
        return drawn.picture

    def with_geometry(self, box: Any = None, *, crop: int | None = None) -> "pd.DataFrame":
        """The rows of `objects`, with a column `geometry` of Shapely outlines or points.

        They are in level-0 pixels. With `box`, as in `overlay`, only the objects whose centres lie
        in it are given, and with `crop`, only those of that image of a case.
        """
        objects = self.objects
        wanted = np.ones(len(objects), bool)
        if crop is not None:
            self._image_record(crop)
            wanted &= objects["crop"].to_numpy() == crop
        if box is not None:
            left, top, right, bottom = given.box_of(box, "box")
            x, y = objects["x"].to_numpy(), objects["y"].to_numpy()
            wanted &= (x >= left) & (x < right) & (y >= top) & (y < bottom)
        rows, stored = objects[wanted], held.HeldObjects(self)
        if "shape" not in stored.names or not len(rows):
            return rows.assign(geometry=shapely.points(rows[["x", "y"]].to_numpy(float)))
        points, rings, polygons, parts = kernels.trace_outlines(stored.shapes(wanted.nonzero()[0]))
        pixel_px = np.array([each.shape_pixel_px for each in self.record.images])
        sizes = np.repeat(pixel_px[rows["crop"]], np.diff(rings[polygons[parts]]), axis=0)
        kind = shapely.GeometryType.MULTIPOLYGON
        areas = shapely.from_ragged_array(kind, points * sizes, (rings, polygons, parts))
        return rows.assign(
            geometry=np.where(np.diff(parts) == 1, shapely.get_geometry(areas, 0), areas)
        )

    def _repr_html_(self) -> str:
        drawn, address, why_not = None, None, None
        try:
            drawn = self._drawn(None, 0, SHOWN_PX, None)
            address = jpeg_address(np.asarray(drawn.picture))
        except SlidemeterError as error:
            why_not = str(error)
        return render(
            _TEMPLATE,
            result=self.record,
            statement=statement_of(self.record),
            drawn=drawn,
            address=address,
            why_not=why_not,
            has_pixels=bool(self._images),
            parts_shown=PARTS_SHOWN,
        )

    def _drawn(self, box: Any, crop: int, size_px: int, image: Any) -> Overlay:
        record = self._image_record(crop)
        if not 1 <= (given.count_of(size_px, "size_px") or 0) <= LARGEST_OVERLAY_PX:
            raise wrong("size_px", f"1 to {LARGEST_OVERLAY_PX:,}", size_px)
        window = whole = Window.whole(record)
        if box is not None:
            asked = given.box_of(box, "box")
            window = Window(*map(max, asked[:2], whole[:2]), *map(min, asked[2:], whole[2:]))
            if min(window.width, window.height) <= 0:
                size = f"{record.width_px} x {record.height_px} px"
                raise UsageError(f"the box lies outside the {size} image; give level-0 pixels")
        slide = self._slide(record, crop, image)
        assay, subject = statement_of(self.record).assay, self._subject
        objects = held.HeldObjects(self)
        return draw_overlay(assay, objects, self._places, subject, crop, slide, window, size_px)

    def _image_record(self, crop: int) -> ImageRecord:
        images = self.record.images
        if given.count_of(crop, "crop") not in range(len(images)):
            raise wrong("crop", f"0 to {len(images) - 1}", crop)
        return images[crop]

    def _slide(self, record: ImageRecord, crop: int, image: Any) -> Slide | None:
        if image is None and not self._images:
            return None
        if image is None:
            image = self._images[crop]
        elif is_array(image):
            image = ArrayImage.of(image)
        if isinstance(image, ArrayImage):
            slide = image.as_slide()
        elif not given.is_path(image):
            raise wrong("image", given.IMAGES, image)
        else:
            try:
                slide = open_slide(given.path_of(image, "image"))
            except InputError as error:
                raise InputError(f"{image}: {error}") from error
        # Outlines that were measured without their image were given a size that holds them.
        is_sized = record.reader != "Shapely"
        size, own = (slide.width, slide.height), (record.width_px, record.height_px)
        if is_sized and size != own:
            raise InputError(
                "the image is {} x {} px, and the result is of {} x {}".format(*size, *own)
            )
        return slide

    @cached_property
    def _subject(self) -> Subject:
        if isinstance(self.subject, Subject):
            return self.subject
        assert self.folder
        with suppress(InputError, OSError):
            if (stored := StoredResult(self.folder, {})).record == self.record:
                return stored.subject
        raise InputError(f"{self.folder} has changed since it was loaded; load it again")

    @cached_property
    def _places(self) -> Columns:
        """Each object's centre, crop and style."""
        objects, kind = held.HeldObjects(self), statement_of(self.record).assay.objects
        places = objects.columns(("x", "y", "crop"))
        return places | ({"style": kind.style_of(objects, self._subject)} if kind else {})


def with_images(result: held.Result, images: Sequence[Path | ArrayImage]) -> Result:
    """A result that the pipeline has just made, with the images to draw on."""
    own = Result.__new__(Result)
    vars(own).update(vars(result))
    own._images = [each.absolute() if isinstance(each, Path) else each for each in images]
    return own


def load_result(folder: given.PathName) -> Result:
    """Open a result `folder` that this or an earlier version wrote."""
    return Result(given.path_of(folder, "folder"))
