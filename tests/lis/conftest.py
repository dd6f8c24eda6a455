from support.laboratory import document, lab, lis  # noqa: F401
