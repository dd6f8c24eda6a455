"""A result folder's receipt, by which a rerun knows that it would write the same again."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slidemeter.cohort.batch import BatchItem
from slidemeter.cohort.recipe import Recipe, slide_sha256
from slidemeter.errors import InputError
from slidemeter.pipeline.settings import Settings
from slidemeter.results.folders import read_result_file
from slidemeter.results.result import Result, load_result
from slidemeter.slides.fingerprint import files_sha256
from slidemeter.tables import printable
from slidemeter_client.folders import RECEIPT_FILE, ResultIdentity


@dataclass(frozen=True)
class Receipts:
    """Writes and checks the receipts of one run's settings."""

    settings: Settings
    recipe: Recipe

    def write(self, result: Result) -> None:
        """Give a new result its receipt. That is not synced: its loss only costs a rerun time."""
        if not (folder := result.folder) or not result.record.complete:
            return
        with suppress(InputError, OSError):
            files = {name: files_sha256([folder / name]) for name in result.record.files}
            # Another run may have replaced the folder meanwhile.
            if read_result_file(folder)[0] == result.document:
                receipt = {"recipe": self.recipe, "exports": self.settings.exports, "files": files}
                (folder / RECEIPT_FILE).write_text(json.dumps(receipt, indent=1))

    def earlier(self, item: BatchItem, runner: dict[str, str]) -> Result | None:
        """The result that this item would replace, if it is whole and nothing has changed."""
        if not item.out or item.out.looks_new:
            return None
        with suppress(InputError, OSError, ValueError, KeyError, TypeError, AttributeError):
            hashes = [slide_sha256(path) for path in item.paths]
            is_case = item.case is not None
            identity = ResultIdentity(self.settings.assay, "model", is_case, frozenset(hashes))
            name = item.out.chosen(identity, item.paths, self.settings.given_files)
            result = load_result(folder := item.out.parent / name)
            record, images = result.record, result.record.images
            names = [printable(path.name) for path in item.paths]
            if (
                [image.sha256 for image in images] == hashes
                and [image.name for image in images] == names
                and record.slide.name == printable(item.case or names[0])
                and runner.items() <= record.provenance.inference.items()
                and self._matches_receipt(folder)
            ):
                return result
        return None

    def _matches_receipt(self, folder: Path) -> bool:
        receipt = json.loads((folder / RECEIPT_FILE).read_bytes())
        return bool(
            receipt["recipe"] == self.recipe
            and {*self.settings.exports} <= {*receipt["exports"]}
            and all(files_sha256([folder / n]) == digest for n, digest in receipt["files"].items())
        )
