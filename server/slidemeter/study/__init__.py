"""Validation studies: agreement with readers, accuracy against a reference, and prognosis.

Each `assess_` function returns, as a dictionary, what its command prints with `--json`.
"""

from slidemeter.study.cutoff_file import validate_cutoffs, write_cutoffs
from slidemeter.study.inputs.cohort import Cohort, read_cohort
from slidemeter.study.inputs.reading_tables import read_conditions, read_readings
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.inputs.results import read_results
from slidemeter.study.inputs.table import read_table
from slidemeter.study.statistics.accuracy import assess_accuracy
from slidemeter.study.statistics.agreement import assess_agreement
from slidemeter.study.statistics.prognosis import assess_prognosis

__all__ = [
    "Cohort",
    "Readings",
    "assess_accuracy",
    "assess_agreement",
    "assess_prognosis",
    "read_cohort",
    "read_conditions",
    "read_readings",
    "read_results",
    "read_table",
    "validate_cutoffs",
    "write_cutoffs",
]
