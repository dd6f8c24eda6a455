"""A folder of labelled images: which file labels which image, whose it is, and at what scale."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidemeter.errors import InputError
from slidemeter.sheets import is_missing, number_in, read_sheet
from slidemeter.slides import Box, Pixels, open_slide, resolve_scale
from slidemeter.slides.scale import AGREEMENT
from slidemeter.slides.slide import reading
from slidemeter_client.companions import IMAGE_SUFFIXES

MAX_IMAGE_PX = 50_000_000
_INDEXES = ("index.csv", "images.csv", "index.xlsx")
_PATIENT_COLUMNS = ("patient", "patient id", "animal", "case", "case id", "group")
_DATABASES = ".sqlite", ".db"
_ANNOTATIONS = ".geojson", ".json", ".xml", ".csv", ".xlsx"


@dataclass(frozen=True)
class LabelledImage:
    """Images of one `group` share a patient. `labels_path` may hold other images' labels too."""

    name: str
    image_path: Path
    labels_path: Path
    group: str
    mpp: float
    shape: tuple[int, int]
    origin: tuple[int, int] = (0, 0)

    def read_rgb(self) -> Pixels:
        with naming(self.image_path), reading():
            return np.array(open_slide(self.image_path).levels[0].read(Box(0, 0, *self.shape)))

    def read_values(self) -> NDArray[np.int32]:
        """Of a label image, as they are stored."""
        with Image.open(self.labels_path) as image:
            return np.array(image, dtype=np.int32)


@dataclass(frozen=True)
class _Listed:
    path: Path
    labels: Path | None = None
    group: str | None = None
    mpp: float | None = None
    id: str | None = None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_labelled_folder(folder: Path, mpp: float | None = None) -> list[LabelledImage]:
    """docs/evaluation.md gives the layout. `mpp` takes the place of the index's and the files'."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    root = folder / "images" if (folder / "images").is_dir() else folder
    files = sorted(p for p in folder.rglob("*") if p.is_file() and not _is_hidden(p, folder))
    images = [
        path
        for path in files
        if path.suffix.lower() in IMAGE_SUFFIXES
        and path.is_relative_to(root)
        and not path.is_relative_to(folder / "labels")
    ]
    if index := next((p for p in files if p.parent == folder and p.name.lower() in _INDEXES), None):
        with naming(index):
            listed = list(_listed(index, root, images))
    else:
        listed = [_Listed(p, group=_first_folder(p, root)) for p in images]
    if not listed:
        raise InputError(f"{folder} holds no image")
    if doubled := [path for path, n in Counter(each.path for each in listed).items() if n > 1]:
        raise InputError(f"{index} lists {doubled[0].name} twice")
    finder = _LabelFinder(folder, root, files)
    return [_described(each, finder, mpp) for each in listed]


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def _first_folder(path: Path, root: Path) -> str | None:
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return parts[0] if len(parts) > 1 else None


def _listed(index: Path, root: Path, images: list[Path]) -> Iterator[_Listed]:
    sheet = read_sheet(index, lambda keys: bool(keys & {"image", "id"}), "a column `image` or `id`")
    names = ("image",), ("id",), ("labels",), _PATIENT_COLUMNS, ("mpp",)
    columns, by_stem = [sheet.find(*each) for each in names], {path.stem: path for path in images}
    spellings: dict[str, str] = {}
    for line, row in sheet.rows:
        image, id, labels, group, mpp = ("" if i is None else row[i] for i in columns)
        image, labels = (each.replace("\\", "/") for each in (image, labels))
        places = [index.parent / image, root / image] if image else [by_stem.get(id, root)]
        if not (path := next((place for place in places if place.is_file()), None)):
            raise InputError(f"line {line}: there is no image '{image or id}'")
        if columns[3] is not None and is_missing(group):
            raise InputError(f"line {line}: the patient is missing")
        yield _Listed(
            path,
            index.parent / labels if labels else None,
            spellings.setdefault(group.casefold(), group) or _first_folder(path, root),
            None if is_missing(mpp) else number_in(mpp, "mpp", line),
            id or None,
        )


class _LabelFinder:
    def __init__(self, folder: Path, root: Path, files: list[Path]) -> None:
        self.folder, self.root = folder, root
        self._by_stem: dict[Path, list[Path]] = {}
        for path in files:
            suffix, is_apart = path.suffix.lower(), path.is_relative_to(folder / "labels")
            if suffix in _ANNOTATIONS + _DATABASES or (is_apart and suffix in IMAGE_SUFFIXES):
                self._by_stem.setdefault(path.with_suffix(""), []).append(path)
        databases = [p for p in files if p.parent == folder and p.suffix.lower() in _DATABASES]
        self._shared = sorted({*self._by_stem.get(folder / "labels", []), *databases})

    def of(self, listed: _Listed) -> Path:
        path, apart = listed.path, self.folder / "labels"
        inner = path.relative_to(self.root) if path.is_relative_to(self.root) else Path(path.name)
        stems = {path, path.with_suffix(""), apart / inner, apart / inner.with_suffix("")}
        stems |= {apart / listed.id} if listed.id else set()
        found = sorted(p for stem in stems for p in self._by_stem.get(stem, [])) or self._shared
        if len(found) > 1:
            raise InputError(f"both {found[0].name} and {found[1].name} could be its labels")
        if not found:
            raise InputError(f"it has no labels, such as labels/{path.stem}.geojson or .png")
        return found[0]


def _described(listed: _Listed, finder: _LabelFinder, mpp: float | None) -> LabelledImage:
    path = listed.path
    with naming(path):
        slide = open_slide(path)
        if slide.width * slide.height > MAX_IMAGE_PX:
            raise InputError(
                f"it is over {MAX_IMAGE_PX // 10**6} Mpx; export the labelled parts as images"
            )
        scale = resolve_scale(slide.stated_scale, mpp or listed.mpp)
        if abs(scale.x / scale.y - 1) > AGREEMENT:
            raise InputError("its pixels are not square; resample it")
        name = str(path.relative_to(finder.root)) if path.is_relative_to(finder.root) else path.name
        labels, shape = listed.labels or finder.of(listed), (slide.height, slide.width)
        group = listed.group or name
        return LabelledImage(name, path, labels, group, scale.mpp, shape, slide.bounds_origin)
