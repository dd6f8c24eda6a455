import json

import pytest

from support.inputs import run


@pytest.fixture
def table(tmp_path):
    """Write rows, or text, as a CSV file."""

    def write(rows, name="table.csv"):
        text = rows if isinstance(rows, str) else "\n".join(",".join(map(str, r)) for r in rows)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def study(capsys):
    """A study's document. `options` is split at spaces, and `more` is not."""

    def document(kind, path, options, *more):
        capsys.readouterr()
        status = run("study", kind, path, *options.split(), *more, "--json")
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return document


@pytest.fixture
def refusal(capsys):
    """The one line with which a study is refused."""

    def message(kind, path, options, *more):
        capsys.readouterr()
        assert run("study", kind, path, *options.split(), *more) in (1, 2)
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        return printed.err

    return message
