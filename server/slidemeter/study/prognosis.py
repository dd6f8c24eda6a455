"""Moved to `slidemeter.study.statistics.prognosis`."""

from slidemeter.study.statistics.prognosis import assess_prognosis

__all__ = ["assess_prognosis"]
