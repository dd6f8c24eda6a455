"""Validation studies: agreement with readers, accuracy against a reference, and prognosis.

Each `assess_` function returns, as a dictionary, what its command prints with `--json`. Wherever a
table or results are asked for, a DataFrame serves.
"""

from slidemeter.study import cutoff_file
from slidemeter.study.arguments import checked
from slidemeter.study.inputs import cohort, reading_tables, results, table
from slidemeter.study.inputs.cohort import Cohort
from slidemeter.study.inputs.readings import Readings
from slidemeter.study.report import Report
from slidemeter.study.statistics import accuracy, agreement, prognosis

__all__ = [
    "Cohort",
    "Readings",
    "Report",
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

read_table = checked(table.read_table)
read_readings = checked(reading_tables.read_readings)
read_conditions = checked(reading_tables.read_conditions)
read_cohort = checked(cohort.read_cohort)
read_results = checked(results.read_results)
assess_accuracy = checked(accuracy.assess_accuracy)
assess_agreement = checked(agreement.assess_agreement)
assess_prognosis = checked(prognosis.assess_prognosis)
validate_cutoffs = checked(cutoff_file.validate_cutoffs)
write_cutoffs = checked(cutoff_file.write_cutoffs)


def __dir__() -> list[str]:
    return __all__
