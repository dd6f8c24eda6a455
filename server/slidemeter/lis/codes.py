"""A destination's own codes for Slidemeter's, and which of them it wants."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from slidemeter.lis.findings import Observation


class Code(NamedTuple):
    code: str
    system: str


@dataclass(frozen=True)
class Codes:
    """`mapped` has a site's own codes, and `patterns` say which observations it wants."""

    system: str
    mapped: Mapping[str, Code]
    patterns: tuple[str, ...]

    def of(self, code: str) -> Code:
        return self.mapped.get(code, Code(code, self.system))

    def wanted(self, observations: Iterable[Observation]) -> list[Observation]:
        return [each for each in observations if self.wants(each.code)]

    def wants(self, code: str) -> bool:
        return any(fnmatchcase(code, pattern) for pattern in self.patterns)
