"""What can go wrong on the client's side."""

# How a cause ends where a given scale would help. Pathologists and the LIS read it too.
GIVE_SCALE = "give the true scale"


class ClientError(Exception):
    """The base of the client's errors. By itself, a wrong call."""


class SlideError(ClientError):
    """A slide's files cannot be sent as they are now."""


class TableError(ClientError):
    """A table cannot be read, or some of its rows cannot be used."""


class SavingError(ClientError):
    """A result cannot be written here. The server still has it."""


class RefusedError(ClientError):
    """The server refused a call, or stayed out of reach.

    `code` is the name of the gRPC status, and `message` gives the cause.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def on_command_line(cause: object) -> str:
    """A cause, with the option that its remedy takes in `slidemeter` and `slidemeter-client`."""
    return f"{cause} with --mpp" if str(cause).endswith(GIVE_SCALE) else str(cause)
