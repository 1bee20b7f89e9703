"""Kernels as JSON, for library nodes. A change to any record in them is a change of format."""

import dataclasses
import enum
import json
from typing import Any

from stencilgen.compiler.schedule import kernel
from stencilgen.errors import BuildError
from stencilgen.ir import faults, nodes, types
from stencilgen.ir.span import Span

FORMAT_VERSION = 4
"""Format 3 lacks `Level.axis`, `Access.is_inside`, and the last fields of `Kernel` and `GpuSchedule`. Format
2 also lacks faults, and format 1 also `Stage.reach` and the last fields of `CpuSchedule`. Their defaults mean
what those formats did."""

_CLASSES: dict[str, Any] = {
    name: value
    for module in (nodes, types, faults, kernel)
    for name, value in vars(module).items()
    if isinstance(value, type) and (dataclasses.is_dataclass(value) or issubclass(value, enum.Enum))
} | {"Span": Span}


def dump_kernel(scheduled: kernel.Kernel, connectors: dict[str, str]) -> str:
    """`connectors` gives the connector's name, less its prefix, for each name that the kernel uses."""
    document = {"version": FORMAT_VERSION, "connectors": connectors, "kernel": _encode(scheduled)}
    return json.dumps(document, separators=(",", ":"))


def load_kernel(text: str) -> tuple[kernel.Kernel, dict[str, str]]:
    document = json.loads(text)
    if document["version"] > FORMAT_VERSION:
        message = f"the kernel has format {document['version']}; this release reads up to {FORMAT_VERSION}"
        raise BuildError(message, hint="Upgrade stencilgen.")
    return _decode(document["kernel"]), document["connectors"]


def _encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return {"type": type(value).__name__, "member": value.name}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float):
        return {"type": "float", "text": repr(value)}  # JSON has neither NaN nor infinity
    if not dataclasses.is_dataclass(value):
        return value
    # Expressions are the bulk of a kernel, and their statements' spans are enough.
    skipped = ("span",) if isinstance(value, nodes.Expr) else ("caller",)
    members = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.name not in skipped}
    return {"type": type(value).__name__} | {name: _encode(member) for name, member in members.items()}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    if value["type"] == "float":
        return float(value["text"])
    if "member" in value:
        return _CLASSES[value["type"]][value["member"]]
    return _CLASSES[value["type"]](**{name: _decode(item) for name, item in value.items() if name != "type"})
