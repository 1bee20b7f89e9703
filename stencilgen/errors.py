"""The exceptions that stencilgen raises. Each says where, what, and what to do."""

from stencilgen.ir.span import Span

_CALLERS_SHOWN = 4
_LONGEST_QUOTE = 80


def describe(message: str, span: Span | None = None, hint: str = "") -> str:
    """The full text of an error or warning."""
    if span is None:
        return "\n".join(filter(None, [message, hint]))
    lines = [f"{span}: {message}", span.excerpt()]
    callers = span.callers()
    if len(callers) > _CALLERS_SHOWN:
        hidden = len(callers) - _CALLERS_SHOWN
        lines += [f"called from {caller}\n{caller.excerpt()}" for caller in callers[: _CALLERS_SHOWN - 1]]
        lines.append(f"... through {hidden} more calls")
        callers = callers[-1:]
    lines += [f"called from {caller}\n{caller.excerpt()}" for caller in callers]
    return "\n".join(filter(None, [*lines, hint]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def shown(value: object) -> str:
    """A user's value, for a message."""
    try:
        return shortened(" ".join(repr(value).split()))
    except Exception:  # as for an int of 5,000 digits
        return f"<{type(value).__name__}>"


class GTError(Exception):
    """The base of every error that stencilgen raises on purpose."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(describe(message, span, hint))
        self.message = message
        self.span = span
        self.hint = hint


class GTSyntaxError(GTError):
    """Source that cannot be read as a stencil."""


class GTSpecificationError(GTError):
    """A stencil that contradicts what its author asserted."""


class GTScriptSyntaxError(GTSyntaxError):
    """Source that is not GTScript."""


class GTScriptSymbolError(GTScriptSyntaxError):
    """An unknown name."""


class GTScriptDefinitionError(GTScriptSyntaxError):
    """A bad signature or external."""


class GTScriptValueError(GTScriptDefinitionError):
    """A bad default or annotation."""


class GTScriptDataTypeError(GTScriptSyntaxError):
    """An unsupported element type."""


class GTScriptAssertionError(GTSpecificationError):
    """A `compile_assert` that does not hold."""


class IllegalStencilError(GTError, ValueError):
    """GTScript that has no defined result: a race, a type mismatch or a read of nothing."""


class ArgumentError(GTError, ValueError):
    """A bad value given to a call, a decorator or `storage`. No array was changed."""


class UnknownBackendError(ArgumentError, RuntimeError):
    """A name that is no backend's. GT4Py raises ValueError in the decorator, and RuntimeError in storage."""


class ArgumentTypeError(GTError, TypeError):
    """An argument of the wrong type or dtype. No array was changed."""


class CaptureError(GTError, ValueError):
    """A function that cannot be a program, or a line that is in the way of its plan or graph."""


class DerivativeError(GTError, ValueError):
    """Something on the path of a derivative that has none, or whose derivative cannot be computed."""


class BuildError(GTError, RuntimeError):
    """Code could not be compiled, stored or loaded on this machine."""


class DeviceError(GTError, RuntimeError):
    """The GPU is missing, out of memory, or refused a launch."""


class RankError(GTError, RuntimeError):
    """The ranks of a grid are not doing the same thing, or cannot reach each other. No array was changed."""


class SaveError(GTError, OSError):
    """A grid's save could not be written or read. Every rank raises it, and an earlier save is as it was."""


class CheckError(GTError, ArithmeticError):
    """A stray index or an unset value that matters; in a checked call, also a NaN or an infinity."""
