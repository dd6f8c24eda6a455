"""The JSON Schema of `result.json`, for the installed assays. As a program, this prints it."""

import json
from typing import Any

import msgspec

from slidemeter.assays.registry import ASSAYS
from slidemeter.results.record import CaseRecord, Record, RecordOfSlide, WrittenNotes


def result_schema() -> dict[str, Any]:
    assays = list(ASSAYS.values())
    kinds = [CaseRecord, RecordOfSlide, WrittenNotes, *(assay.details for assay in assays)]
    (case, _, _, *details), parts = msgspec.json.schema_components(kinds)
    result = parts.pop(RecordOfSlide.__name__)

    # Where the file differs from the type: see `Record.from_json`.
    keys = result["properties"]
    keys |= parts.pop(WrittenNotes.__name__)["properties"]
    keys["slide"] = {"oneOf": [keys["slide"], case]}
    del keys["details"], parts["Note"]

    by_assay = []
    for assay, own_keys in zip(assays, details, strict=True):
        scores = {
            each.key: {"title": each.label, "type": ["number", "null"]}
            for each in (assay.count, *assay.quantities)
        }
        by_assay.append(
            {
                "if": {"properties": {"assay": {"const": assay.name}}},
                "then": own_keys | {"properties": {"scores": {"properties": scores}}},
            }
        )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **result,
        "title": "A Slidemeter result",
        "description": " ".join((Record.__doc__ or "").split()),
        "allOf": by_assay,
        "$defs": parts,
    }


if __name__ == "__main__":
    print(json.dumps(result_schema(), indent=1))
