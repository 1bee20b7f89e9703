"""Finds the settings of a bundle's program, from what its capture has read."""

import enum
import inspect
from collections.abc import Iterator
from typing import Any

from stencilgen.aot.captures import Exported
from stencilgen.aot.manifest import Setting
from stencilgen.aot.settings import FUNCTION, ITEMS, SAME_AS, STENCIL, UNSET, text_of
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.guards import Fact, path
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.values import Object

AccessPath = tuple[Any, ...]
_LOOKUPS = ("{}[{}]", "getattr({}, {})", "hasattr({}, {})")


def find_settings(exported: Exported, members: dict[Object, str]) -> list[tuple[Object | None, Setting]]:
    """A captured program's settings, by name, and the object of each that is a number.

    `members` names the arrays of the state.
    """
    trace, found = exported.trace, dict[object, tuple[Object | None, Setting]]()
    varying = {heap.original(trace, place) for place in exported.numbers}
    varying |= {read for read, number in trace.lifted.items() if number in exported.parameters.values()}
    for name, keys, value in _candidates(exported):
        if isinstance(value, str):
            text: str | None = value
        elif value in members:
            text = SAME_AS + members[value] if name != value.name else None
        else:
            text = None if value in varying else text_of(value.value)
        if text and (keys or not text.startswith((FUNCTION, STENCIL, SAME_AS))):
            is_number = isinstance(value, Object) and scalars.is_number(value)
            number = value if is_number and value not in exported.parameters.values() else None
            found.setdefault(number or (name, text), (number, Setting(name, keys, text)))  # type: ignore[arg-type]
    return sorted(found.values(), key=lambda pair: f"{pair[1].name} {pair[1].value}")


def _candidates(exported: Exported) -> Iterator[tuple[str, AccessPath, Object | str]]:
    """What the capture has read: its name, any way to it from a state, and its value or a description."""
    paths: dict[Object, AccessPath] = {}
    for fact in exported.trace.guards.facts:
        template, operands, result = fact
        if template == "{}.cell_contents" or (template in _LOOKUPS and _is_namespace(operands[0])):
            if isinstance(result, Object):
                is_argument = any(operands[0].value is cell for cell in exported.cells)
                start = () if result.name in ("", "self") else (result.name,)
                if is_argument:
                    paths[result] = start
                yield result.name, (), result
        elif template == "len({}) == {}" and paths.get(operands[0]):
            yield operands[0].name, paths[operands[0]], f"{ITEMS}{operands[1]}"
        elif step := _step(fact):
            owner, key = step
            keys = (*paths[owner], key) if owner in paths and type(key) in (str, int) else ()
            if key == "__dict__":
                paths |= {result: paths[owner]} if owner in paths else {}
            elif isinstance(result, Object) and _holds_settings(owner, key):
                if keys:
                    paths.setdefault(result, keys)
                yield path(owner, key), keys, result
            elif result is False and keys:
                yield path(owner, key), keys, UNSET


def _step(fact: Fact) -> tuple[Object, Any] | None:
    """The owner and the key, if this has looked for an item or an attribute."""
    template, operands, _ = fact
    if template in _LOOKUPS:
        owner, key = operands
    elif template == "{} in {}":
        key, owner = operands
    elif template.startswith("{}.") and template[3:].isidentifier():
        owner, key = operands[0], template[3:]
    else:
        return None
    return (owner, key) if isinstance(owner, Object) else None


def _is_namespace(owner: Any) -> bool:
    """True for the globals of a module."""
    return isinstance(owner, Object) and type(owner.value) is dict and "__name__" in owner.value


def _holds_settings(owner: Object, key: Any) -> bool:
    is_code = inspect.isroutine(owner.value) or isinstance(owner.value, enum.EnumType)
    is_described = not isinstance(owner.value, enum.Enum) and text_of(owner.value)
    return not (str(key).startswith("__") or is_code or is_described)
