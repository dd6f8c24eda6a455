"""Many inputs, on this machine or on a Ray cluster."""

from slidemeter.cohort.batch import BatchItem, Outcome, Outcomes, Run, Score, in_turn, run_batch

__all__ = ["BatchItem", "Outcome", "Outcomes", "Run", "Score", "in_turn", "run_batch"]
