"""An assay's own options. This module stays light, because `slidemeter --help` imports it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slidemeter.errors import UsageError


@dataclass(frozen=True)
class Option:
    """An option of one assay: `--cell-size` on the command line, and `cell_size` in Python.

    It is one of `choices`, of which the first is the default, or a file for `read`, which raises
    `UsageError` if the file is unusable, or else a name. The assay finds that, or what was read, in
    `Subject.options`. A result keeps a copy of the file, so that review scores with the same.
    `check` is given the same before a command scores, and raises `UsageError` if they do not fit.

    A file that describes one slide has `on_image`. That is given what was read, and the slide's
    name, QuPath origin, width and height, and its answer goes to the assay. Such a file cannot
    go with a case, nor with a batch unless `images` gives the slides that it names. It is not
    copied, as it may describe other patients' slides too.

    A file that `classes_objects` is a cell classifier, whose classes are stored in place of the
    model's. An option that `makes_variant` changes which of the classed objects count, so a lab's
    cut-offs and a study hold for one value of it.
    """

    name: str
    help: str
    choices: tuple[str, ...] = ()
    read: Callable[[Path], Any] | None = None
    on_image: Callable[[Any, str, tuple[int, int], int, int], Any] | None = None
    classes_objects: bool = False
    makes_variant: bool = False
    images: Callable[[Any], Iterable[str]] = lambda loaded: ()
    check: Callable[[Mapping[str, Any]], None] | None = None

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def default(self) -> str | None:
        return self.choices[0] if self.choices else None

    def load(self, given: str) -> Any:
        return self.read(Path(given)) if self.read else given

    def placed(
        self, value: Any, name: str, origin: tuple[int, int], width: int, height: int
    ) -> Any:
        """What the assay gets of a loaded value, for one image."""
        return self.on_image(value, name, origin, width, height) if self.on_image else value


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} {value!r} is not available: choose from {', '.join(choices)}")
