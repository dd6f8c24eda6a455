from support.laboratory import document, lab  # noqa: F401
