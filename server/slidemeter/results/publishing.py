"""Giving a finished result its folder. It replaces its own earlier result, and nothing else."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slidemeter.files import Staging, locked, sync_tree
from slidemeter.results.result import Result
from slidemeter_client.folders import ResultIdentity, choose_folder, is_plain_name


@dataclass(frozen=True)
class OutputFolder:
    """The folder that a result asks for. It gets a suffix if the name is unusable or taken.

    `is_shared` says that another input of the batch has this name too.
    """

    parent: Path
    name: str
    is_shared: bool = False

    @property
    def looks_new(self) -> bool:
        """Whether the name is plain and still free, so that no earlier result is worth seeking."""
        is_plain = is_plain_name(self.name) and not self.is_shared
        return is_plain and not os.path.lexists(self.parent / self.name)

    def chosen(self, identity: ResultIdentity, inputs: Sequence[Path], keep: Sequence[Path]) -> str:
        """The name that a result would get now. No folder that holds a given file is chosen."""
        return choose_folder(
            self.parent, self.name, identity, inputs=inputs, is_shared=self.is_shared, keep=keep
        )


def publish(
    result: Result,
    staging: Staging,
    out: OutputFolder,
    inputs: Sequence[Path],
    keep: Sequence[Path],
) -> None:
    """Move a staged result into its folder, whole, and tell `result` where that is."""
    sync_tree(staging.folder)  # before the lock, for which other results wait
    with locked(out.parent):
        name = out.chosen(ResultIdentity.of(result.document), inputs, keep)
        result.folder = staging.publish(name)
