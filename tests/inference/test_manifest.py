from dataclasses import replace

import pytest

from slidemeter.errors import ModelError
from slidemeter.inference.manifest import REPOSITORY, CleanupStep
from slidemeter.inference.manifest_file import fields_of, load_model
from slidemeter.inference.model_folder import write_model


def rewritten(model, folder, **changes):
    graph = (model.folder / "1/model.onnx").read_bytes()
    return load_model(write_model(folder, graph, **fields_of(model) | changes))


@pytest.mark.parametrize("name", sorted(path.name for path in REPOSITORY.iterdir()))
def test_a_shipped_manifest_round_trips(tmp_path, name):
    model = load_model(name).in_fp32()
    assert rewritten(model, tmp_path) == replace(model, folder=tmp_path)


def test_any_key_and_text_round_trips(tmp_path):
    model = load_model("breast_tissue").in_fp32()
    changes = {
        "constants": {"cell area": 1.5, "Ki-67⁺.a": 19},
        "limits": 'Not "validated"\x7f\\\n🔬',
        "cleanup": (CleanupStep("open", 8.0, "tumour"),),
    }
    assert rewritten(model, tmp_path, **changes) == replace(model, folder=tmp_path, **changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"task": "cells"}, "`task` must be one of: instances, points, regions"),
        ({"map_px": 4}, "`map_px` is not a known key"),
        ({"stride_px": 0}, "`stride_px` must be a positive whole number"),
        ({"classes": ["foreground", "core", "tumour"]}, "`classes` .* are `cell_classes`"),
        ({"cell_classes": ["tumour", "tumour"]}, "`cell_classes` .* distinct"),
        ({"embedding_size": -1}, "`embedding_size`"),
        ({"embedding_size": 12, "cell_px": 5}, "`cell_px` .* a factor"),
        ({"constants": {"a": -1}}, "`constants`"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, changes, cause):
    with pytest.raises(ModelError, match=f"model.toml: {cause}"):
        rewritten(load_model("nuclei"), tmp_path, **changes)
