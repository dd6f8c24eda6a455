"""The files of a result folder, and reading its record."""

import json
from pathlib import Path
from typing import Any

from slidemeter.errors import InputError
from slidemeter.results.record import FORMAT, Record
from slidemeter.tables import printable

RESULT_FILE = "result.json"
OBJECTS_FILE = "objects.parquet"
REGIONS_FILE = "regions.geojson"
REPORT_FILE = "report.html"
PDF_FILE = "report.pdf"
MAPS_FOLDER = "maps"
OPTIONS_FOLDER = "options"
TISSUE_MAP = "tissue.png"
CLASS_MAP = "classes.png"
ARTEFACT_MAP = "quality.png"
# The page beside a run's result folders.
INDEX_FILE = "index.html"


def read_record(folder: Path) -> Record:
    return read_result_file(folder)[1]


def read_result_file(folder: Path) -> tuple[dict[str, Any], Record]:
    """`result.json` as it was written, and as a record. Raises `InputError`."""
    try:
        stored = json.loads((folder / RESULT_FILE).read_bytes())
        if (version := int(stored["format"])) > FORMAT:
            raise InputError(
                f"{folder} is in result format {version}; upgrade Slidemeter to read it"
            )
        return stored, Record.from_json(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no readable {RESULT_FILE} ({error})") from error


def write_record(record: Record, folder: Path) -> None:
    text = json.dumps(record.as_json(), indent=1, allow_nan=False)
    (folder / RESULT_FILE).write_text(text + "\n", encoding="ascii")


def files_in(folder: Path) -> list[str]:
    """What a result that is being written lists as its own files."""
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted({RESULT_FILE, *paths})


def crop_file(name: str, crop: int, is_case: bool) -> str:
    """In a case, a file that belongs to one image carries its crop's index."""
    return name.replace(".", f"-{crop}.") if is_case else name


def map_path(folder: Path, name: str, crop: int, is_case: bool) -> Path:
    return folder / MAPS_FOLDER / crop_file(name, crop, is_case)


def option_path(folder: Path, option: str, given: str) -> Path:
    """The result's copy of the file that was given for one of the assay's options."""
    return folder / OPTIONS_FOLDER / f"{option}{Path(printable(given)).suffix}"
