"""Where the names of a function that is being captured are kept."""

import ast
import builtins
import functools
from collections.abc import Callable, Sequence
from types import CodeType

from stencilgen.ir.span import Span
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.positions import Calling, CallLevel, Rest
from stencilgen.programs.capture.source import FunctionSource, is_boundary_fill
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import LOST, Kind, Location, Object, Unsupported, Value
from stencilgen.programs.capture.variables import parameters, positional_parameters


class Frame:
    """The variables of one captured call. `function` is the Python function that holds its code."""

    def __init__(
        self, trace: Trace, definition: FunctionSource, function: Object, caller: Span | None
    ) -> None:
        self.trace, self.definition, self.function, self.caller = trace, definition, function, caller
        self.places: dict[str, Callable[[], Location]] = {}
        self.own: dict[str, Location] = {}
        """The function's own variables, as far as they have been used."""
        self.outer: Frame | None = None
        self.callee: Value = function
        self.code: CodeType | None = None
        """That of `function`, where Python can take over from the plan."""
        self.statement: ast.stmt = definition.source.tree
        self.loaded = trace.loaded
        self.calling: Calling | None = None
        self.rests: dict[ast.stmt, Rest] = {}
        self._spans: dict[ast.AST, Span] = {}

    def begin(self, stmt: ast.stmt) -> None:
        self.statement = stmt
        self.loaded = self.trace.loaded = []

    def call_at(self, node: ast.Call) -> Calling:
        is_known = self.loaded is self.trace.loaded  # or else a property has begun statements of its own
        return Calling(self.statement, node, tuple(self.loaded) if is_known else None)

    def levels(self) -> list[CallLevel]:
        return [*(self.outer.levels() if self.outer else ()), CallLevel(self, self.calling, dict(self.rests))]

    def declare(self, names: set[str]) -> None:
        for name in self.definition.outline.global_names:
            self.places.pop(name, None)
        for name in names:
            self.places[name] = functools.partial(Location, Kind.LOCAL, object(), name)

    def bind_cells(self, names: Sequence[str], template: str, owner: Object) -> None:
        def place(number: int, name: str) -> Location:
            cell = self.trace.guards.read(template, owner, number, name=name)
            return Location(Kind.ATTRIBUTE, cell, "cell_contents")

        self.places |= {name: functools.partial(place, number, name) for number, name in enumerate(names)}

    def place(self, name: str) -> Location:
        if name not in self.places:
            return Location(Kind.ITEM, self.trace.guards.read("{}.__globals__", self.function), name)
        place = self.places[name]()
        if name in self.definition.names:
            self.own[name] = place
            if place.is_outside and name not in self.definition.liveness.always:
                self.trace.own_cells.add(place)
        return place

    def load(self, name: str) -> Value:
        place = self.place(name)
        is_missing_global = place.kind is Kind.ITEM and name not in place.owner.value
        if is_missing_global and not heap.has_key(self.trace, place.owner, name):
            if not hasattr(builtins, name):
                raise Unsupported("it raises NameError")
            return getattr(builtins, name)
        return heap.load(self.trace, place, name)

    def store(self, name: str, value: Value) -> None:
        heap.keep(self.trace, self.place(name), value)
        self.trace.name(value, name)

    def forget(self, live: set[str]) -> None:
        """Drops the values of dead variables, which would only make paths differ."""
        for name, place in self.own.items():
            if name not in live and name not in self.definition.liveness.always and place in self.trace.store:
                self.trace.store[place] = LOST

    def span(self, node: ast.AST) -> Span:
        if node not in self._spans:
            source, caller = self.definition.source, self.caller
            is_ours = caller and is_boundary_fill(self.function.value)  # reports name the user's line
            self._spans[node] = caller if caller and is_ours else source.span(node, caller)
        return self._spans[node]

    def bind(
        self, arguments: list[Value], keywords: dict[str, Value], default: Callable[[str], Value]
    ) -> None:
        """Stores a call's arguments in the parameters, as Python matches them."""
        signature = self.definition.source.tree.args
        positional, title = positional_parameters(signature), self.definition.source.tree.name
        required = positional[: len(positional) - len(signature.defaults)]
        required += [
            x.arg for x, given in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if not given
        ]
        named = {each.arg for each in (*signature.args, *signature.kwonlyargs)}
        values = dict(zip(positional, arguments, strict=False))
        rest = tuple(arguments[len(positional) :])
        others = {name: value for name, value in keywords.items() if name not in named}
        has_too_many = (rest and not signature.vararg) or (others and not signature.kwarg)
        if has_too_many or values.keys() & named & keywords.keys():
            raise Unsupported(f"it raises TypeError: `{title}` is given arguments that it does not take")
        values |= {name: value for name, value in keywords.items() if name in named}
        for name in (each for each in required if each not in values):
            raise Unsupported(f"it raises TypeError: `{title}` lacks its argument `{name}`")
        if signature.vararg:
            values[signature.vararg.arg] = tuple(map(heap.kept, rest))
        if signature.kwarg:
            values[signature.kwarg.arg] = heap.new_dict(self.trace, others)
        for name in parameters(signature):
            heap.keep(self.trace, self.place(name), values[name] if name in values else default(name))
