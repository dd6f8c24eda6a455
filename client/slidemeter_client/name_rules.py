"""A slide's assay and identifiers, from its name."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from slidemeter_client.errors import ClientError

GROUPS = ("accession", "slide_id", "case_id", "assay")


class NameRules:
    """The watcher's `--pattern`, `--assay-for` and `--skip`. Of each, the first match counts."""

    def __init__(
        self,
        patterns: Sequence[str] = (),
        assay_globs: Sequence[str] = (),
        skipped: Sequence[str] = (),
    ) -> None:
        self._skipped = skipped
        self.patterns = list(map(_compiled, patterns))
        self._globs = [rule.lower().rpartition("=")[::2] for rule in assay_globs]
        if not all(glob and assay for glob, assay in self._globs):
            raise ClientError("--assay-for takes GLOB=ASSAY, such as '*-HE=morphometry'")

    @property
    def assays(self) -> set[str]:
        return {assay for _, assay in self._globs}

    def why_skipped(self, name: str, file_name: str) -> str | None:
        """Why a slide of this name is not to be sent, if so."""
        for glob in self._skipped:
            if any(fnmatchcase(each.lower(), glob.lower()) for each in (name, file_name)):
                return f"it matches --skip {glob}"
        if self._globs and "assay" not in self.options(name):
            return "it matches no --assay-for"
        return None

    def options(self, name: str) -> dict[str, str]:
        found = next(filter(None, (pattern.search(name) for pattern in self.patterns)), None)
        options = {k: value for k, value in found.groupdict().items() if value} if found else {}
        by_glob = (assay for glob, assay in self._globs if fnmatchcase(name.lower(), glob))
        if assay := next(by_glob, options.get("assay")):
            options["assay"] = assay.lower()
        return options


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ClientError(f"--pattern {pattern!r} is not a regular expression: {error}") from error
    if not compiled.groupindex or compiled.groupindex.keys() - {*GROUPS}:
        raise ClientError(f"--pattern needs groups such as (?P<accession>...): {', '.join(GROUPS)}")
    return compiled
