"""The assays by name: those that are shipped, and those that other packages add.

An assay is a package. Its `__init__` may list `OPTIONS`, and imports nothing heavy. Its
`declaration` module has `ASSAY`, and is imported only when the assay is used.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from slidemeter.assays.options import Option
from slidemeter.errors import UsageError

if TYPE_CHECKING:
    from slidemeter.assays.assay import Assay

ENTRY_POINT_GROUP = "slidemeter.assays"
_SHIPPED = ("morphometry", "hemosiderin", "stils", "regions", "prediction")
DEFAULT_ASSAY = _SHIPPED[0]


class _Assays(Mapping[str, "Assay"]):
    def __getitem__(self, name: str) -> "Assay":
        assay: Assay = _module(name, ".declaration").ASSAY
        if assay.name != name:
            raise UsageError(f"the assay '{assay.name}' is installed under the name '{name}'")
        return assay

    def __contains__(self, name: object) -> bool:
        return name in _SHIPPED or name in _packages()

    def __iter__(self) -> Iterator[str]:
        return iter(_packages())

    def __len__(self) -> int:
        return len(_packages())


ASSAYS = _Assays()


def assay_named(name: str) -> "Assay":
    """For a name that a user gave, or that a stored result has. Raises `UsageError`."""
    if name not in ASSAYS:
        raise UsageError(f"the assay {name!r} is not available: choose from {', '.join(ASSAYS)}")
    return ASSAYS[name]


def usable_assays() -> Iterator["Assay"]:
    """Every assay but those of other packages that do not load, which say why once chosen."""
    for name in ASSAYS:
        with suppress(UsageError):
            yield ASSAYS[name]


def options_of(name: str) -> tuple[Option, ...]:
    return tuple(getattr(_module(name), "OPTIONS", ()))


@cache
def _packages() -> dict[str, str]:
    """Each assay's package, by the assay's name. No other package can replace a shipped one."""
    from importlib.metadata import entry_points

    added = {each.name: each.module for each in entry_points(group=ENTRY_POINT_GROUP)}
    shipped = {name: f"{__package__}.{name}" for name in _SHIPPED}
    return shipped | {name: added[name] for name in sorted(added) if name not in shipped}


def _module(name: str, submodule: str = "") -> ModuleType:
    if name in _SHIPPED:  # without the search for entry points, which takes a while
        return import_module(f"{__package__}.{name}{submodule}")
    package = _packages()[name]
    try:
        return import_module(package + submodule)
    except Exception as error:  # it is another package's code
        raise UsageError(f"the assay '{name}' of {package} does not load: {error!r}") from error
