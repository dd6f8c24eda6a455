"""Moved to `slidemeter.study.inputs.table`."""

from slidemeter.study.inputs.table import label_key, read_table

__all__ = ["label_key", "read_table"]
