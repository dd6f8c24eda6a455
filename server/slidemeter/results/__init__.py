"""A result: its typed record, its objects, its folder, and how that folder is published."""
