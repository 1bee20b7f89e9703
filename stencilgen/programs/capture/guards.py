"""The code that runs before each call: it reads what the capture read, and tests what the capture assumed."""

import enum
import functools
import keyword
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencilgen.building.stencils import StencilHandle
from stencilgen.programs.capture.values import Object, Transient, Unsupported, Value
from stencilgen.runtime.arrays.memory import address, is_plain_array

_WITHOUT_IDENTITY = (
    *(int, float, complex, str, bytes, tuple, slice, range, type, type(None), type(...), enum.Enum),
    *(np.generic, np.dtype, np.ufunc, types.MethodType, types.BuiltinFunctionType, types.CodeType),
    StencilHandle,
)
"""Nothing is stored in these, so it does not matter whether two of them are one."""
_LONGEST_NAME = 40


class _Line(NamedTuple):
    """An assignment, or a test that belongs to the captured `statement`."""

    text: str
    statement: int | None = None
    is_assumption: bool = False


class Fact(NamedTuple):
    """A read and the object that it gave, or an assumption and whether it held."""

    template: str
    operands: tuple[Value, ...]
    result: Any


class Guards:
    """Writes that code. A line is run as it is added, so a capture sees just what later calls test.

    Templates are our own text. Users' values enter them as the names of constants.
    """

    def __init__(self, cells: Sequence[types.CellType], function: types.FunctionType) -> None:
        self.statement = 0
        self.facts: list[Fact] = []
        self._lines: list[_Line] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._values: dict[str, Any] = {"cells": cells, "function": function}
        self._reads: dict[str, Object] = {}
        self._tests: set[tuple[str, bool]] = set()
        self._distinct: dict[int, Object] = {}
        self._unwatched: set[str] = set()
        self._lists: dict[tuple[str, ...], list[str]] = {}
        self._answers: dict[str, bool] = {}
        self.cells, self.function = Object(cells, "cells", "cells"), Object(function, "function", "function")

    def _name(self, value: Value) -> str:
        if isinstance(value, Object):
            return value.source
        if value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 2**64):
            return f"({value!r})"
        if id(value) not in self._names:
            self._names[id(value)] = name = f"c{len(self._names)}"
            self._constants[name] = value
        return self._names[id(value)]

    def shared(self, texts: list[str]) -> list[str]:
        """One list for all that are equal, so that a test of it is written only once."""
        return self._lists.setdefault(tuple(texts), texts)

    def _evaluate(self, text: str) -> Any:
        try:
            return eval(text, self._constants, self._values)
        except Exception as problem:
            raise Transient(f"it raises {type(problem).__name__}: {problem}") from None

    def read(self, template: str, *operands: Value, name: str = "value") -> Object:
        """Reads a value, now and at each later call, when it must have the same type."""
        text = template.format(*map(self._name, operands))
        if text not in self._reads:
            value, source = self._evaluate(text), f"v{len(self._values)}"
            self._values[source] = value
            self._lines.append(_Line(f"{source} = {text}"))
            self._reads[text] = found = Object(value, source, name)
            if first := self._distinct.get(id(value)):
                self.require("{} is {}", found, first)
                self._reads[text] = first
            elif isinstance(value, StencilHandle) and value._has_own_class:
                self.require("type({}).__base__ is {}", found, type(value).__base__)
            else:
                self.require("type({}) is {}", found, type(value))
                if not isinstance(value, _WITHOUT_IDENTITY) or _has_attributes(value):
                    self._distinct[id(value)] = found
            self.facts.append(Fact(template, operands, self._reads[text]))
        return self._reads[text]

    def earlier_read(self, template: str, *operands: Value) -> Object | None:
        return self._reads.get(template.format(*map(self._name, operands)))

    def peek(self, template: str, *operands: Value) -> Object:
        """Reads something of which nothing is assumed."""
        text, source = template.format(*map(self._name, operands)), f"v{len(self._values)}"
        self._values[source] = None
        self._lines.append(_Line(f"{source} = {text}"))
        self._unwatched.add(text)
        return Object(None, source, source)

    def unwatch(self, template: str, *operands: Value) -> None:
        """Lets a running plan take no notice if this read would give something else."""
        self._unwatched.add(template.format(*map(self._name, operands)))

    def watch(self, template: str, *operands: Value) -> None:
        self._unwatched.discard(template.format(*map(self._name, operands)))

    def attribute(self, owner: Value, name: str) -> Object:
        like = path(owner, name)
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return self.read("{}." + name, owner, name=like)
        return self.read("getattr({}, {})", owner, name, name=like)

    def holds(self, template: str, *operands: Value) -> bool:
        """Whether a test holds now. Later calls must agree, unless this is retracted."""
        text = template.format(*map(self._name, operands))
        if (result := self._answers.get(text)) is None:
            result = self._answers[text] = bool(self._evaluate(text))
        self.facts.append(Fact(template, operands, result))
        self._test(text if result else f"not ({text})", is_assumption=True)
        return result

    def require(self, template: str, *operands: Value, otherwise: str = "") -> None:
        """Adds a test that later calls must pass. If it may fail now, `otherwise` is the obstacle."""
        text = template.format(*map(self._name, operands))
        if otherwise and (text, False) not in self._tests and not self._evaluate(text):
            self._test(f"not ({text})", is_assumption=True)
            raise Unsupported(otherwise)
        if otherwise:
            self.facts.append(Fact(template, operands, True))
        self._test(text, is_assumption=False)

    def _test(self, text: str, is_assumption: bool) -> None:
        if (text, False) not in self._tests and (text, is_assumption) not in self._tests:
            self._tests.add((text, is_assumption))
            self._lines.append(_Line(text, self.statement, is_assumption))

    def paths(self) -> dict[Object, str]:
        """How the user would write each object that has been read, such as `self.now.u`."""
        paths, namespaces = dict[Object, str](), set[Object]()
        for template, operands, found in self.facts:
            if not isinstance(found, Object) or found in paths:
                continue
            owner, key, *_ = (*operands, None, None)
            outer = paths.get(owner) if isinstance(owner, Object) else None
            if outer is None or template == "{}.cell_contents":
                paths[found] = found.name
            elif template == "{}.__dict__":
                paths[found] = outer
                namespaces.add(found)
            elif template == "getattr({}, {})" or owner in namespaces:
                paths[found] = f"{outer}.{key}"
            elif template == "{}[{}]":
                paths[found] = f"{outer}[{key!r}]"
            else:
                is_attribute = template.removeprefix("{}.").isidentifier()
                paths[found] = template.format(outer) if is_attribute else found.name
        return paths

    def mark(self) -> int:
        return len(self._lines)

    def retract(self, mark: int) -> None:
        """Drops what was assumed since `mark`. What was read stays, as tracers may refer to it."""
        self._tests -= {(line.text, True) for line in self._lines[mark:] if line.is_assumption}
        self._lines[mark:] = [line for line in self._lines[mark:] if not line.is_assumption]

    def compile(self, wanted: Sequence[Object]) -> Callable[[Any, Any], Any]:
        """Makes the function that returns the values of `wanted`, or else the statement whose test failed."""
        if len(self._distinct) > 1:
            ids = ", ".join(f"id({each.source})" for each in self._distinct.values())
            self._test(f"len({{{ids}}}) == {len(self._distinct)}", is_assumption=False)
        result = "".join(f"{each.source}, " for each in wanted)
        body = ""
        for text, statement, _ in self._lines:
            body += f"  {text}\n" if statement is None else f"  if not ({text}): return {statement}\n"
        body += f"  return ({result})\n"
        return _compiled("cells, function", body, self._constants)

    def compile_watch(self, index: Callable[[Object], int]) -> Callable[[Any], bool]:
        """Makes the function that says, of what the guards returned, whether it all still holds.

        `index` has the guards return one more value, and gives its place.
        """
        places = [index(Object(None, source, source)) for source in self._values]
        body = f"  {', '.join(self._values)} = values[{places[0]}:{places[-1] + 1}]\n"
        is_like = self._name(_is_like)
        for text, statement, _ in self._lines:
            source, _, read = text.partition(" = ")
            if statement is not None:
                body += f"  if not ({text}): return False\n"
            elif read not in self._unwatched:
                is_changed = f"(new := {read}) is not {source} and not {is_like}(new, {source})"
                body += f"  if {is_changed}: return False\n"
        # Most plans end before it is needed, and a model's takes half a second to compile.
        body += "  return True\n"
        make = functools.cache(functools.partial(_compiled, "values", body, self._constants))
        return lambda values: bool(make()(values))


def _compiled(parameters: str, body: str, constants: dict[str, Any]) -> Callable[..., Any]:
    text = f"def guards({parameters}):\n try:\n{body} except Exception:\n  return 0\n"
    namespace = dict(constants)
    exec(compile(text, "<stencilgen guards>", "exec"), namespace)
    function: Callable[..., Any] = namespace.pop("guards")
    return function


def _is_like(new: Any, old: Any) -> bool:
    """Whether two reads have given the same, if they make a new object each time."""
    if type(new) is not type(old):
        return False
    if is_plain_array(new):
        return (address(new), new.shape, new.strides) == (address(old), old.shape, old.strides)
    if isinstance(new, float | np.floating):
        return repr(new) == repr(old)
    return isinstance(new, (*_WITHOUT_IDENTITY, list)) and bool(new == old)


def path(owner: Value, key: object) -> str:
    """A name for what is in an attribute or an item: `self.now.u` is `now_u`.

    A long one loses the words in its middle, since the first say whose it is, and the last what.
    """
    outer = owner.name if isinstance(owner, Object) and owner.name not in ("self", "value") else ""
    if key == "cell_contents" or str(key).startswith("__"):
        return outer
    words = f"{outer}_{key}".lstrip("_").split("_")
    while len(words) > 2 and len("_".join(words)) > _LONGEST_NAME:
        del words[1]
    return "_".join(words)[:_LONGEST_NAME]


def _has_attributes(value: Any) -> bool:
    """True for a user's subclass of a number, a string or a tuple, in which attributes can be set."""
    return isinstance(value, int | float | str | tuple | enum.Enum) and hasattr(value, "__dict__")
