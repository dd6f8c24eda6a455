"""A lab's cell classifier: a linear rule on the embedding, and the file that holds it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from slidemeter.errors import UsageError
from slidemeter.files import replace_file
from slidemeter.results.objects import HIGHEST_PROBABILITY, Columns
from slidemeter.typed_input import Text, convert

FORMAT = 1
MAX_FILE_BYTES = 10**6
Weight = Annotated[float, Meta(ge=-1e9, le=1e9, description="numbers")]


class Accuracy(Struct, frozen=True):
    """Of each class's labelled nuclei, how many there were and how many came out right.

    `held_out` is what each fit of the cross-validation did not see: `images` or `nuclei`.
    `wrongly_tumour` is how many nuclei of the other classes came out as tumour.
    """

    held_out: str
    labelled: dict[str, int]
    right: dict[str, int]
    wrongly_tumour: int


class CellClassifier(Struct, frozen=True, kw_only=True):
    """A nucleus gets the class for which `weights @ embedding + offsets` is highest.

    Embeddings mean something only to the network that made them, which is `model_sha256`.
    """

    format: int = FORMAT
    model_sha256: Text = ""
    classes: tuple[Text, ...]
    weights: tuple[tuple[Weight, ...], ...]
    offsets: tuple[Weight, ...]
    accuracy: Accuracy | None = None

    def __post_init__(self) -> None:
        if not 2 <= len({*self.classes} - {""}) == len(self.classes):
            raise ValueError("`classes` must be two or more distinct names")
        is_table = len({len(row) for row in self.weights}) == 1
        if not (is_table and len(self.weights) == len(self.offsets) == len(self.classes)):
            raise ValueError("each class needs an offset, and a row of weights of one length")

    def classed(self, columns: Columns) -> Columns:
        """The columns `class` and `class_probability`, from the column `embedding`."""
        scores = np.array(self.weights) @ columns["embedding"].T + np.c_[list(self.offsets)]
        probability = 1 / np.exp(scores - scores.max(axis=0)).sum(axis=0)
        return {
            "class": np.array(self.classes, object)[scores.argmax(axis=0)],
            "class_probability": np.minimum(probability, HIGHEST_PROBABILITY),
        }

    def require_model(self, sizes: Sequence[tuple[str, int]]) -> None:
        """Raises `UsageError` unless its own is among these (SHA-256, size of embedding)."""
        if (self.model_sha256, len(self.weights[0])) not in sizes:
            raise UsageError(
                f"the cell classifier was taught with another model ({self.model_sha256[:12]}); "
                "score the labelled images with this one, and run `slidemeter learn cells` again"
            )


def read_classifier(path: Path) -> CellClassifier:
    """Raises `UsageError`."""
    try:
        with path.open("rb") as file:
            stored = msgspec.json.decode(file.read(MAX_FILE_BYTES))
        version = stored["format"]
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a file that `slidemeter learn cells` wrote") from error
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"{path} is in classifier format {version}; upgrade Slidemeter to use it")
    return convert(stored, CellClassifier, path)


def write_classifier(classifier: CellClassifier, path: Path) -> None:
    replace_file(path, json.dumps(msgspec.to_builtins(classifier), indent=1).encode() + b"\n")
