"""Reads what people write (TOML files, JSON bodies) into msgspec types.

An error names the source, the key and the cause. A rule that spans several keys goes in a type's
`__post_init__`, which raises `ValueError`.
"""

import difflib
import re
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, inspect

from slidemeter.errors import SlidemeterError, UsageError

Value = TypeVar("Value")

# A `description` completes the sentence "`key` must be ...".
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a positive number")]
NotNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max, description="a number from 0 up")]
Count = Annotated[int, Meta(gt=0, description="a positive whole number")]
Text = Annotated[
    str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f\u2028\u2029]*\Z", description="printable text")
]

_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a table that people write, in which a misspelt key is an error."""


def load_toml(path: Path, kind: type[Value], error: type[SlidemeterError] = UsageError) -> Value:
    """Read a TOML file as `kind`. Its `Path` fields are relative to the file."""
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as cause:
        raise error(f"{path} cannot be read: {cause.strerror}") from cause
    except ValueError as cause:
        raise error(f"{path} is not TOML in UTF-8: {cause}") from cause
    return convert(stored, kind, path, error)


def convert(
    stored: object, kind: type[Value], source: Path | str, error: type[SlidemeterError] = UsageError
) -> Value:
    """Check parsed TOML or JSON against `kind`. `source` is its file, or names it in words."""

    def as_path(_: type, name: object) -> Path:
        if not (isinstance(source, Path) and isinstance(name, str) and name and "\0" not in name):
            raise ValueError("it must be a file's path")
        return (source.parent / name).absolute()

    try:
        return msgspec.convert(stored, kind, dec_hook=as_path)
    except msgspec.ValidationError as cause:
        raise error(f"{source}: {_explain(cause, kind)}") from cause


def _explain(error: msgspec.ValidationError, kind: Any) -> str:
    """Put msgspec's message in the words of someone who edits the file."""
    fault, _, path = str(error).partition(" - at `")
    steps = re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", path)
    keys = [key for key, _ in steps if key]
    entries = "".join(f" (entry {int(index) + 1})" for _, index in steps if index.isdigit())
    expected = _alternatives(inspect.type_info(kind))
    for key, _ in steps:
        expected = [inner for outer in expected for inner in _types_within(outer, key)]

    def named(*further: str) -> str:
        return f"`{'.'.join([*keys, *further])}`" if keys or further else "it"

    if found := re.fullmatch(r"Object missing required field `(.*)`", fault):
        return f"{named(found[1])}{entries} must be given"
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", fault, re.DOTALL):
        known = {field.encode_name for each in expected for field in getattr(each, "fields", ())}
        near = difflib.get_close_matches(found[1], known - {found[1]}, n=1)
        hint = f"; did you mean {named(*near)}?" if near else ""
        return f"{named(found[1])}{entries} is not a known key{hint}"
    if error.__cause__ is not None:  # a rule of our own
        return f"in {named()}{entries}, {fault}" if keys else fault
    return f"{named()}{entries} must be {_requirement(expected, fault)}"


def _requirement(expected: list[inspect.Type], fault: str) -> str:
    choices: list[object] = []
    for each in expected:
        if isinstance(each, inspect.Metadata) and "description" in (each.extra_json_schema or {}):
            return str((each.extra_json_schema or {})["description"])
        if isinstance(each, inspect.LiteralType):
            choices += each.values
    if choices:
        return f"one of: {', '.join(map(str, dict.fromkeys(choices)))}"

    def in_words(types: re.Match[str]) -> str:
        return " or ".join(_TYPE_NAMES.get(name, name) for name in types[1].split(" | "))

    wanted = fault.removeprefix("Expected ").replace(", got", ", not").replace(" | null`", "`")
    return re.sub(r"`([\w| ]+)`", in_words, wanted)


def _alternatives(info: inspect.Type) -> list[inspect.Type]:
    return list(info.types) if isinstance(info, inspect.UnionType) else [info]


def _types_within(info: inspect.Type, key: str) -> list[inspect.Type]:
    """The types that a table's key can have or, without a key, the items of a list or table."""
    if isinstance(info, inspect.Metadata):
        return [each for inner in _alternatives(info.type) for each in _types_within(inner, key)]
    if isinstance(info, inspect.StructType):
        if key == info.tag_field:
            return [inspect.LiteralType((str(info.tag),))]
        return [t for f in info.fields if f.encode_name == key for t in _alternatives(f.type)]
    if isinstance(info, inspect.CollectionType):
        return _alternatives(info.item_type)
    return _alternatives(info.value_type) if isinstance(info, inspect.DictType) else []
