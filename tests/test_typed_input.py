from pathlib import Path
from typing import Literal

import pytest

from slidemeter.errors import UsageError
from slidemeter.typed_input import Count, Positive, Section, Text, load_toml


class Step(Section, frozen=True):
    size_um: Positive
    shape: Literal["disc", "square"] = "disc"

    def __post_init__(self):
        if self.shape == "square" and self.size_um > 9:
            raise ValueError("a square is at most 9 µm")


class Recipe(Section, frozen=True):
    name: Text = ""
    tries: Count | None = None
    is_on: bool = False
    file: Path | None = None
    steps: tuple[Step, ...] = ()


def test_a_file_saved_on_windows_loads_with_paths_relative_to_it(tmp_path):
    (path := tmp_path / "a.toml").write_text('file = "b"\r\n[[steps]]\r\nsize_um = 2', "utf-8-sig")
    assert load_toml(path, Recipe) == Recipe(file=tmp_path / "b", steps=(Step(2.0),))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trys = 1", "`trys` is not a known key; did you mean `tries`?"),
        ("tries = 1.5", "`tries` must be a positive whole number"),
        ("tries = true", "`tries` must be a positive whole number"),
        ('is_on = "yes"', "`is_on` must be true or false, not text"),
        ('name = "a\\n"', "`name` must be printable text"),
        ("file = 3", "in `file`, it must be a file's path"),
        ("[steps]", "`steps` must be a list, not a table"),
        ("[[steps]]", "`steps.size_um` (entry 1) must be given"),
        ("steps = [{size_um = 1}, {size_um = nan}]", "(entry 2) must be a positive number"),
        ("steps = [{size_um = inf}]", "`steps.size_um` (entry 1) must be a positive number"),
        ('steps = [{size_um = 1, shape = "x"}]', "must be one of: disc, square"),
        ('steps = [{size_um = 10, shape = "square"}]', "in `steps` (entry 1), a square is at most"),
        ("tries = ", "is not TOML"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        load_toml(path, Recipe)
    assert str(raised.value).startswith(str(path))
    assert cause in str(raised.value)
