"""Traces the call that is to be differentiated, and finds its sources, its sinks and their shadows."""

import ast
import dataclasses
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.derivatives.programs import preparation
from stencilgen.derivatives.programs.reductions import with_column_sums
from stencilgen.derivatives.programs.ruled_calls import all_steps, expanded
from stencilgen.derivatives.programs.shadows import Shadows
from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.derivatives.tracing.grids import PaddedFields
from stencilgen.derivatives.tracing.leaves import Slope, allocator_of, leaf_of, slopes_of
from stencilgen.derivatives.tracing.structures import Structure, Structures, is_float
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import views
from stencilgen.ir.launches import variables_set
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Branch, ProgramIR, Repeat, Role, Step, View, swapped_slots
from stencilgen.ir.span import Span
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.buffers import settle
from stencilgen.programs.capture.handlers import random_numbers
from stencilgen.programs.capture.intrinsics import CallSite
from stencilgen.programs.capture.ndarrays import arrays
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.source import FunctionSource, definition_of
from stencilgen.programs.capture.trace import Placeholder, Trace
from stencilgen.programs.capture.values import (
    Array,
    Closure,
    Kind,
    Location,
    NewContainer,
    Object,
    Store,
    Value,
)
from stencilgen.programs.capture.variables import in_scope

_Flat = list[tuple[Structure, list[Value]]]
"""Each argument's structure and leaves."""


def resolved(body: Iterable[Step]) -> Iterator[Step]:
    """Captured steps with their placeholders filled. Python cannot take over in them, so no loop pauses."""
    for step in body:
        if isinstance(step, Placeholder):
            yield from step.steps
        elif isinstance(step, Branch):
            yield replace(step, then=tuple(resolved(step.then)), otherwise=tuple(resolved(step.otherwise)))
        else:
            yield (
                replace(step, body=tuple(resolved(step.body)), pause=None)
                if isinstance(step, Repeat)
                else step
            )


def structures_at(site: CallSite) -> Structures:
    return Structures(site.frame.trace, lambda function, given: site.call(function, given, {}))


class TracedCall:
    """A function's call, with the arguments in the places `chosen` varied. Its steps are not yet emitted.

    With `has_aux`, it returns a pair, of which only the first is differentiated.
    """

    def __init__(
        self,
        site: CallSite,
        function: Value,
        arguments: Sequence[Value],
        keywords: dict[str, Value],
        chosen: Sequence[int],
        has_aux: bool,
        is_reversed: bool = True,
    ) -> None:
        self.trace = trace = site.frame.trace
        self.structures, self.lines = structures_at(site), _Lines(function, trace.span)
        self.allocator, self._span = allocator_of(trace), trace.span
        self._first_slot, self._earlier = len(trace.buffers), set(trace.store)

        arguments = list(arguments)
        for place in chosen:
            substitute = functools.partial(self._varied_number, self.lines.name(place))
            arguments[place] = self.structures.with_floats(arguments[place], substitute)
        # A list that is not chosen may be a log, and the function cannot append to one that has been read.
        flat = self._flattened(arguments, chosen, lambda _: True)
        self._check_arguments(flat, chosen)
        self.inputs = Structure(
            "arguments", tuple, tuple(range(len(chosen))), tuple(flat[n][0] for n in chosen)
        )
        varied = [value for place in chosen for value in flat[place][1]]
        sources = [leaf_of(trace, value) for value in varied]
        if self._span is None:  # plans and errors should not call them `args_3`
            for structure, leaves in flat:
                self._name(structure.paths(), leaves)

        on_entry, reversals = dict(trace.store), trace.reversals
        body, returned = self._traced(
            functools.partial(site.call, function, arguments, keywords), is_reversed
        )
        self.holds_reversal = trace.reversals > reversals
        trace.reversals += is_reversed
        body[:0] = self._on_entry(on_entry, arguments, chosen)
        self.result, self.aux = self._parted(returned) if has_aux else (returned, None)
        self.outputs, results = self.structures.flatten(self.result, "result")
        self._check_results(results)
        with trace.writing(body):
            results = [arrays.direct(trace, each) if isinstance(each, Array) else each for each in results]
            sinks = [leaf_of(trace, value) for value in results]

        self.program = self._program(tuple(resolved(body)), (returned, *results))
        self._padded: PaddedFields | None = None
        if trace.distribution:  # a fused call might write points of several ranks
            self._padded = PaddedFields(
                trace.distribution, self.allocator, self.program.body, sources + sinks
            )
            sources, sinks = (list(map(self._padded.leaf, leaves)) for leaves in (sources, sinks))
            prepared = self._padded.prepared(self.program.body, sinks)
        else:
            prepared = preparation.fused(self.program)
        self.body = preparation.simplified(prepared, self.allocator)
        floats = ([leaf for leaf in leaves if leaf is not None] for leaves in (sources, sinks))
        self.shadows = Shadows(self.body, next(floats), next(floats), self.allocator)
        self.sources: list[Slope | None] = slopes_of(trace, varied, sources, self.shadows)
        self.sinks: list[Slope | None] = slopes_of(trace, results, sinks, self.shadows)

    def writer(self) -> StepWriter:
        return StepWriter(self.allocator, self._span or self.lines.definition())

    def emit(self, body: Iterable[Step]) -> None:
        """Hands derived steps to the capture. Ruled calls stay whole while another derivative follows."""
        if not self.trace.derivatives:
            body = with_column_sums(expanded(body), self.shadows.allocator)
        self.trace.emit(*(self._padded.restored(body) if self._padded else body))

    def visible(self) -> Data:
        """The arrays that others may change once the call has returned."""
        data, circles = Data(self.trace.buffers), swapped_slots(self.body)
        seen = [slot for slot, buffer in enumerate(self.program.buffers) if buffer.role is not Role.LOCAL]
        # A part of a complex array is copied too, since Python would be handed the complex one.
        seen += (
            slot for slot, each in enumerate(self.trace.origins) if each.is_interleaved or each.complex_slots
        )
        seen += self._padded.slots if self._padded else ()
        data.add(data.whole(other) for slot in seen for other in circles.get(slot, [slot]))
        return data

    def _name(self, paths: Sequence[str], leaves: Sequence[Value]) -> None:
        buffers = self.trace.buffers
        for path, leaf in zip(paths, leaves, strict=True):
            if isinstance(leaf, Array) and leaf.is_whole:
                buffers[leaf.view.slot] = replace(buffers[leaf.view.slot], name=self.trace.names.fresh(path))

    def _varied_number(self, name: str, value: Value) -> Value:
        """A number that only the running program knows, so that nothing takes it for a constant."""
        number = scalars.lift(self.trace, value)
        return replace(number, atom=self.trace.compute(number.atom, name))

    def _traced(self, call: Callable[[], Value], is_reversed: bool) -> tuple[list[Step], Value]:
        trace, read_elements = self.trace, self.trace.reads_elements
        trace.reads_elements = False  # what the guards read would be constant
        trace.derivatives.append(is_reversed)
        try:
            with trace.writing([]) as body:
                returned = call()
        finally:
            trace.reads_elements, trace.span = read_elements, self._span
            trace.derivatives.pop()
            self.structures.restore()
        return body, returned

    def _on_entry(self, store: Store, arguments: Sequence[Value], chosen: Sequence[int]) -> list[Step]:
        """The checks and steps for a call's start that depend on what it does. `store` is from then."""
        trace = self.trace
        at_exit, trace.store = trace.store, store
        self._refuse_shared(self._flattened(arguments, chosen, trace.grown_lists.__contains__), chosen)
        with trace.writing([]) as loading:
            if not trace.derivatives:
                random_numbers.load_states(trace)
        trace.store = at_exit
        return loading

    def _flattened(
        self, arguments: Sequence[Value], chosen: Sequence[int], is_closed: Callable[[Object], bool]
    ) -> _Flat:
        flatten, name = self.structures.flatten, self.lines.name
        return [
            flatten(each, name(n)) if n in chosen else flatten(each, name(n), is_closed)
            for n, each in enumerate(arguments)
        ]

    def _check_arguments(self, flat: _Flat, chosen: Sequence[int]) -> None:
        trace = self.trace
        for place in chosen:
            structure, leaves = flat[place]
            for path, leaf in zip(structure.paths(), leaves, strict=True):
                if _holds_floats(leaf):
                    message = f"`{path}` is {heap.described(leaf).rstrip(',')}, and cannot be varied"
                    hint = "Pass NumPy or CuPy arrays of float32 or float64."
                    raise ArgumentTypeError(message, self.lines.parameter(place), hint)
            if not any(is_float(trace, leaf) for leaf in leaves):
                what = "holds no floats" if structure.kind else f"is {_described(trace, leaves[0])}"
                message = f"`{structure.path}` is chosen for differentiation, and {what}"
                hint = "Only floats have derivatives. Pass it as a float, or choose another argument."
                raise ArgumentTypeError(message, self.lines.parameter(place), hint)

    def _refuse_shared(self, flat: _Flat, chosen: Sequence[int]) -> None:
        parts = [
            (place, path, views.part_of(leaf.view))
            for place, (structure, leaves) in enumerate(flat)
            for path, leaf in zip(structure.paths(), leaves, strict=True)
            if isinstance(leaf, Array) and leaf.view.size
        ]
        for (place, path, part), (other_place, other_path, other) in itertools.combinations(parts, 2):
            if (place in chosen or other_place in chosen) and overlap(self.trace.buffers, part, other):
                message = f"`{path}` and `{other_path}` share memory, so one cannot be varied alone"
                raise ArgumentError(message, self.lines.parameter(place), "Pass a copy.")

    def _parted(self, returned: Value) -> tuple[Value, ...]:
        if not heap.is_sequence(returned) or len(pair := heap.items(self.trace, returned)) != 2:
            message = f"with `has_aux` the function must return a pair, and not {heap.described(returned)}"
            raise ArgumentTypeError(message, self.lines.result())
        return pair

    def _check_results(self, results: Sequence[Value]) -> None:
        if any(is_float(self.trace, each) for each in results) and not any(map(_holds_floats, results)):
            return
        odd = next(filter(_holds_floats, results), self.result)
        raise ArgumentTypeError(
            f"the function returns {_described(self.trace, odd)}, which has no derivative",
            self.lines.result(),
            "Return real floats or arrays, perhaps in containers. An updated array counts only if returned.",
        )

    def _program(self, body: tuple[Step, ...], returned: Value) -> ProgramIR:
        """The call as a program of its own, which leaves behind all that later lines could see."""
        trace = self.trace
        stores = [trace.store, *(failure.store for failure in trace.failures)]
        stores += (call.store for call in trace.declared_calls)
        kept = set(range(self._first_slot))
        for store in stores:
            lasting = [value for place, value in store.items() if place.is_outside or place in self._earlier]
            kept |= _slots_in([returned, *lasting], store)
        kept |= _slots_in([(each.arguments for each in trace.failures), trace.declared_calls], trace.store)
        views_left = [indirect for slot in kept if (indirect := trace.origins[slot].indirect)]
        while views_left:
            found = _slots_in([views_left.pop()], trace.store) - kept
            views_left += [indirect for slot in found if (indirect := trace.origins[slot].indirect)]
            kept |= found
        variables = {variable: None for step in all_steps(body) for variable in variables_set(step)}
        buffers = settle(trace, body, kept, is_last=False)
        return ProgramIR("", trace.device or Device.CPU, buffers, (), tuple(variables), body)


def _slots_in(roots: list[Any], store: Store) -> set[int]:
    """The slots of the arrays among some tracers, and within those."""
    slots, pending, seen = set(), list(roots), dict[int, Any]()
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, Object | Closure | type):
            continue
        seen[id(value)] = value
        if isinstance(value, View):
            slots.add(value.slot)
        elif isinstance(value, NewContainer):
            pending.append(store.get(Location(Kind.CONTENT, value)))
        elif isinstance(value, tuple | list | types.GeneratorType):
            pending += value
        elif dataclasses.is_dataclass(value):
            pending += (getattr(value, field.name) for field in dataclasses.fields(value))
    return slots


def _holds_floats(value: Value) -> bool:
    """True for a leaf that is no float to us, and yet may have a derivative, which must not pass for none."""
    if isinstance(value, Array) or scalars.is_number(value):
        return False
    found = value.value if isinstance(value, Object) else value
    return (
        isinstance(found, complex)
        or hasattr(found, "dtype")
        or hasattr(found, "shape")
        or type(found).__module__.startswith("stencilgen.programs")
    )


def _described(trace: Trace, value: Value) -> str:
    if isinstance(value, Array):
        return f"an array of {trace.buffers[value.view.slot].dtype}"
    if scalars.is_number(value):
        return f"a number of type {scalars.kind_of(value)[0]}"
    return "None" if value is None else heap.described(value)


class _Lines:
    """The lines of a function for errors to point at. Without its source, they point at its call."""

    def __init__(self, function: Value, call: Span | None) -> None:
        self._call, self._bound = call, 0
        self._source: FunctionSource | None = function.definition if isinstance(function, Closure) else None
        found = function.value if isinstance(function, Object) else function
        while not isinstance(found, types.FunctionType | None):
            if isinstance(found, types.MethodType | functools.partial):
                self._bound += len(getattr(found, "args", [None]))
            found = next(
                (
                    vars_
                    for name in ("__func__", "func", "__wrapped__")
                    if (vars_ := getattr(found, name, None))
                ),
                None,
            )
        if found and not isinstance(source := definition_of(found), str):
            self._source = source

    def _at(self, node: ast.AST | None) -> Span | None:
        return self._source.source.span(node, self._call) if self._source and node else self._call

    def _parameter(self, place: int) -> ast.arg | None:
        signature = self._source.source.tree.args if self._source else None
        parameters = [*signature.posonlyargs, *signature.args][self._bound :] if signature else []
        return parameters[place] if place < len(parameters) else None

    def definition(self) -> Span | None:
        return self._at(self._source.source.tree if self._source else None)

    def name(self, place: int) -> str:
        return parameter.arg if (parameter := self._parameter(place)) else f"args[{place}]"

    def parameter(self, place: int) -> Span | None:
        return self._at(parameter) if (parameter := self._parameter(place)) else self.definition()

    def result(self) -> Span | None:
        body = self._source.source.tree.body if self._source else []
        returns = [node for node in in_scope(body) if isinstance(node, ast.Return)]
        return self._at(max(returns, key=lambda node: node.lineno)) if returns else self.definition()
