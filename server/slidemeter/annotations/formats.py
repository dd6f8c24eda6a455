"""Reading a file of annotations. Its format follows from its content."""

import re
from pathlib import Path
from typing import NamedTuple

from slidemeter.annotations import exact, sliderunner
from slidemeter.annotations.features import Feature, same_image
from slidemeter.annotations.geojson import json_features
from slidemeter.annotations.xml_files import xml_features
from slidemeter.errors import InputError
from slidemeter.sheets import decoded
from slidemeter_client.packed import annotation_bytes

GEOJSON = "GeoJSON"
FORMATS = "GeoJSON, ASAP's or ImageScope's XML, a SlideRunner database or an EXACT export"
_SNIFFED_BYTES = 2**16


class UnknownFormatError(InputError):
    """The file is no program's annotations. It may still be a table of points."""


class AnnotationFile(NamedTuple):
    features: list[Feature]
    format: str

    @property
    def is_from_qupath(self) -> bool:
        """Whether its (0, 0) is the corner of the scanned area, and not of the slide."""
        return self.format == GEOJSON

    def on_image(self, name: str | None, remedy: str) -> list[Feature]:
        """The features on the image with that file name. One image's file need not name it."""
        if len(images := sorted({each.image for each in self.features})) < 2:
            return self.features
        if len(same := same_image(images, name) if name else []) != 1:
            listed = ", ".join(f"'{image}'" for image in images[:3])
            named = f", and {len(same) or 'none'} go by '{name}'" if name else ""
            raise InputError(
                f"it has annotations on {len(images)} images ({listed}){named}; {remedy}"
            )
        return [each for each in self.features if each.image == same[0]]


def read_annotation_file(path: Path, apart: bool = False) -> AnnotationFile:
    """Read any of `FORMATS`. `apart` is for nuclei: see `json_features`."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
        if start.startswith(b"SQLite format 3"):
            return AnnotationFile(sliderunner.read_features(path), "SlideRunner")
        if start.startswith(b"PK") and re.search(rb"\[Content_Types]|xl/|mimetype", start):
            raise UnknownFormatError(f"it is a workbook, and not {FORMATS}")
        content = annotation_bytes(path)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    start = content[:_SNIFFED_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    if start.startswith(b"<"):
        return AnnotationFile(*xml_features(content))
    if re.match(rb"\{|\[\s*[{\]]", start):
        features, is_exact = json_features(content, apart)
        return AnnotationFile(features, "EXACT" if is_exact else GEOJSON)
    if exact.is_exact_text(start):
        return AnnotationFile(exact.from_exact_text(decoded(content)), "EXACT")
    raise UnknownFormatError(f"it is not {FORMATS}")
