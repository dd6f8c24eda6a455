"""Write the two models that the cells' training gives."""

from collections.abc import Iterator
from pathlib import Path

from recipes.cells import lymphocyte_export, nucleus_export
from recipes.loop import Run


def export(run: Run, repository: Path) -> Iterator[str]:
    yield from nucleus_export.export(run, repository)
    yield from lymphocyte_export.export(run, repository)
