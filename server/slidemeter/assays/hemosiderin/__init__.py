"""The total hemosiderin score (THS) of an equine lavage cytospin in an iron stain."""

from importlib import import_module
from types import ModuleType

from slidemeter.assays.options import Option


def _reader() -> ModuleType:
    return import_module(".reader", __name__)  # only once it is needed, as it loads NumPy


OPTIONS = (
    Option(
        "reader",
        "one or many readers' own graded points",
        read=lambda path: _reader().read_reader_file(path),
        on_image=lambda file, *image: _reader().readers_on(file, *image),
        images=lambda file: (mark.image for mark in file.marks),
    ),
    Option(
        "reference_reader",
        "the one of those readers by whose grades the others are standardised too",
        check=lambda options: _reader().check_reference(options),
    ),
)
