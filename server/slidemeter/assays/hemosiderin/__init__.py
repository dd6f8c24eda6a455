"""The total hemosiderin score (THS) of an equine lavage cytospin in an iron stain."""

from pathlib import Path

from slidemeter.assays.options import Option


def _read_reader_file(path: Path) -> object:
    from slidemeter.annotations.reader_points import read_reader_file

    return read_reader_file(path)


OPTIONS = (
    Option(
        "reader",
        "a reader's own graded points",
        read=_read_reader_file,
        on_image=lambda file, *image: file.on(*image),
    ),
)
