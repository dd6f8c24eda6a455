"""Moved to `slidemeter.study.inputs.cohort`."""

from slidemeter.study.inputs.cohort import Cohort

__all__ = ["Cohort"]
