from laboratory import document, lab  # noqa: F401
