"""What a caller is told of an error, by gRPC and by HTTP alike."""

import errno
import logging
import sqlite3
import traceback

from slidemeter.errors import UsageError
from slidemeter.jobs.refusal import RefusalError

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_log = logging.getLogger("slidemeter")


def status_of(error: Exception) -> tuple[str, str, bool]:
    """An error's gRPC status, its message, and whether waiting should help."""
    if isinstance(error, RefusalError):
        return error.code, str(error), error.is_temporary
    if isinstance(error, UsageError):
        return "INVALID_ARGUMENT", str(error), False
    if isinstance(error, NotImplementedError):
        return "UNIMPLEMENTED", "this server lacks that call", False
    is_full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    if is_full or getattr(error, "errno", None) in _FULL_DISK:
        return "RESOURCE_EXHAUSTED", "the server's disk is full", False
    log_fault(error)
    return "INTERNAL", f"the server met an unexpected {type(error).__name__}", False


def log_fault(error: BaseException) -> None:
    """Log where an error arose, without its message, which can hold a file's name."""
    _log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
