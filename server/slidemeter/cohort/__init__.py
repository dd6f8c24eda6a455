"""Many inputs, on this machine or on a Ray cluster."""

from slidemeter.cohort.batch import BatchItem, ItemOutcome, Outcomes, Run, Score, in_turn, run_batch

__all__ = ["BatchItem", "ItemOutcome", "Outcomes", "Run", "Score", "in_turn", "run_batch"]
