from laboratory import document, lab, lis  # noqa: F401

desk = lab  # until test_messages.py asks for `lab`
