"""A request that the server turns down."""

from typing import Literal

from slidemeter.errors import SlidemeterError

# gRPC's names, which scoring.proto explains.
Code = Literal[
    "ABORTED",
    "ALREADY_EXISTS",
    "DATA_LOSS",
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
    "UNAVAILABLE",
]


class RefusalError(SlidemeterError):
    """A refusal with its status code. `is_temporary` says that waiting should help."""

    def __init__(self, code: Code, message: str, is_temporary: bool = False) -> None:
        super().__init__(message)
        self.code, self.is_temporary = code, is_temporary
