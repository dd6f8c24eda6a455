"""The nucleus and lymphocyte models, which share their teachers and their trunk."""
