"""Moved to `slidemeter.study.inputs.readings`."""

from slidemeter.study.inputs.readings import Readings

__all__ = ["Readings"]
