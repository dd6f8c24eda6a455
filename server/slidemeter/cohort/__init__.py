"""Many inputs, on this machine or on a Ray cluster."""

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Run, Score
from slidemeter.cohort.files import run_files

__all__ = ["BatchItem", "ItemOutcome", "Outcomes", "Run", "Score", "run_files"]
