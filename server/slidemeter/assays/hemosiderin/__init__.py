"""The total hemosiderin score (THS) of an equine lavage cytospin in an iron stain."""

from importlib import import_module
from types import ModuleType

from slidemeter.assays.options import Option


def _reader() -> ModuleType:
    return import_module(".reader", __name__)  # only once it is needed, as it loads NumPy


OPTIONS = (
    Option(
        "reader",
        "a reader's own graded points",
        read=lambda path: _reader().read_reader_file(path),
        on_image=lambda file, *image: _reader().points_on(file, *image),
    ),
)
