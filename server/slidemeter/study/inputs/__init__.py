"""What a study reads: tables, readers' scores, a cohort's outcomes, and Slidemeter's results."""
