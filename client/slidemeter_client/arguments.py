"""The argument parser of both commands."""

import argparse
from typing import Any


class Parser(argparse.ArgumentParser):
    """A parser that drops no repeated option: lists are joined, and other values are refused."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _StoreOnce)
        self.register("action", "store", _StoreOnce)


class _StoreOnce(argparse.Action):
    _stored_in: argparse.Namespace | None = None

    def __call__(
        self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self._stored_in is namespace and (earlier := getattr(namespace, self.dest)) != value:
            if not isinstance(value, list):
                raise argparse.ArgumentError(self, "it takes one value, and was given twice")
            value = earlier + value
        self._stored_in = namespace
        setattr(namespace, self.dest, value)
