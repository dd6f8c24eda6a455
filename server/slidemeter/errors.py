"""What can go wrong. A message is one line: the cause and, where there is one, the remedy."""

import struct

_PYTHONS_OWN = ArithmeticError, AttributeError, LookupError, TypeError, struct.error


class SlidemeterError(Exception):
    """The base of every error that Slidemeter raises on purpose."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


class InputError(SlidemeterError):
    """One input cannot be scored. The rest of a batch can."""


class ScaleError(InputError):
    """An input's µm per pixel is missing, implausible or too coarse."""


class UsageError(SlidemeterError):
    """The call itself is wrong: an option, or a model, region or cut-off file."""


class OutputError(SlidemeterError):
    """A result cannot be written. Earlier results are unharmed."""


class ModelError(UsageError):
    """A model cannot be loaded, or Triton serves another under its name."""


class RunnerError(SlidemeterError):
    """Triton stayed out of reach. The input is not at fault."""


class DeviceError(UsageError):
    """No GPU works, or it has too little memory. The input is not at fault."""


def in_own_words(error: SlidemeterError) -> str:
    """An error's message for a result or an LIS, without what it quotes of Python's own errors."""
    text, cause = str(error), error.__cause__
    while cause:
        if isinstance(cause, _PYTHONS_OWN) and (quoted := " ".join(str(cause).split())):
            text = text.replace(f" ({quoted})", "").replace(f": {quoted}", "")
        cause = cause.__cause__
    return text


def wrong(parameter: str, wanted: str, given: object) -> UsageError:
    """The error for a Python call's argument that is of the wrong kind."""
    package, kind = type(given).__module__.partition(".")[0], type(given).__name__
    shown = f"this {kind}" + (f" of {package}" if package != "builtins" else "")
    if isinstance(given, str | int | float | tuple | None):
        shown = f"{given!r:.60}"
    return UsageError(f"`{parameter}` takes {wanted}, not {shown}")
