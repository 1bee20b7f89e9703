"""One row of a profile, which its table and its roofline plot both show."""

from dataclasses import dataclass

from stencilgen.ir.modes import Device
from stencilgen.ir.span import Span


@dataclass(frozen=True)
class KernelProfile:
    """All the calls of one kernel from one line. `bandwidth_share` is None where there is no compiler.

    `place` is the line that reports show, which is not the calling one if that is in a framework's wrapper.
    """

    name: str
    file: str
    line: int
    device: Device
    calls: int
    seconds: float
    bytes: int
    flops: int
    bandwidth_share: float | None
    place: Span | None
    is_in_program: bool
    is_between_ranks: bool = False
    """It is no kernel, but messages, or the wait for them."""
    is_python_call: bool = False
    """It is no kernel, but a library's function or a callback, which a plan has had Python call."""
