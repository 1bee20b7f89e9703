"""Captures a call of a function whose tangent or adjoint the user has given."""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stencilgen.derivatives.programs.ruled_calls import CapturedRules, RuledCall
from stencilgen.derivatives.programs.slicing import Data, inputs_of
from stencilgen.derivatives.tracing.structures import is_float
from stencilgen.derivatives.tracing.traced_calls import resolved
from stencilgen.errors import DerivativeError
from stencilgen.ir import views
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Atom, Step, View, swapped_slots
from stencilgen.ir.span import Span
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.intrinsics import CallSite
from stencilgen.programs.capture.positions import Calling
from stencilgen.programs.capture.trace import version_of
from stencilgen.programs.capture.values import Array, Number, Value


@dataclass(frozen=True, eq=False)
class UserRules:
    """The rules of one function. It is the interceptor of that function's calls."""

    name: str
    tangent: Callable[..., Any] | None
    adjoint: Callable[..., Any] | None

    def __call__(self, site: CallSite, /, *arguments: Value, **keywords: Value) -> Value:
        trace = site.frame.trace
        if not trace.derivatives:
            return site.call(site.function, list(arguments), keywords, is_intercepted=False)
        call = _Call(site, site.function, self.name, arguments, keywords, trace.span)
        first_slot = len(trace.buffers)
        result, body = call.traced(arguments)
        if result is not None or any(slot < first_slot for slot in swapped_slots(body)):
            what = "swaps its caller's arrays" if result is None else f"returns {heap.described(result)}"
            hint = "Have it write its results into arrays that it is given."
            raise DerivativeError(f"`{self.name}` has rules of its own, and {what}", call.span, hint)
        tangent, adjoint = (
            rule and functools.partial(call.of_rule, rule) for rule in (self.tangent, self.adjoint)
        )
        trace.emit(call.as_step(body, CapturedRules(call.again, tangent, adjoint), first_slot))
        return None


@dataclass(frozen=True)
class _Call:
    """A call of a function or of its rule, which can be captured again on other arrays and numbers."""

    site: CallSite
    function: Value
    name: str
    arguments: Sequence[Value]
    keywords: dict[str, Value]
    span: Span | None

    def traced(self, arguments: Sequence[Value]) -> tuple[Value, tuple[Step, ...]]:
        """The result and the steps. A callback among them may be given any array, such as a shadow."""
        trace = self.site.frame.trace
        saved = trace.reads_elements, trace.shows_own_arrays, trace.span
        trace.reads_elements, trace.shows_own_arrays, trace.span = False, True, self.span
        try:
            with trace.writing([]) as written:
                result = self.site.call(self.function, list(arguments), self.keywords, is_intercepted=False)
        finally:
            trace.reads_elements, trace.shows_own_arrays, trace.span = saved
        return result, tuple(resolved(written))

    def as_step(self, body: tuple[Step, ...], rules: CapturedRules, first_slot: int) -> RuledCall:
        """The slots from `first_slot` on are the body's own."""
        buffers = self.site.frame.trace.buffers
        arrays = tuple(self.site.frame.trace.view(each) for each in self.arguments if isinstance(each, Array))
        numbers = tuple(each.atom for each in self.arguments if isinstance(each, Number))
        read, changed = inputs_of(body, buffers), Data(buffers)
        changed.add_changes(body)
        reads = (*map(views.part_of, arrays), *(part for part in read.parts() if part.slot < first_slot))
        writes = tuple(part for part in changed.parts() if part.slot < first_slot)
        variables = tuple(sorted(read.variables | {n for n in numbers if isinstance(n, Scalar)}, key=str))
        details = {"body": body, "arrays": arrays, "numbers": numbers, "rules": rules, "span": self.span}
        return RuledCall(self.name, 0, reads, writes, variables, **details)  # type: ignore[arg-type]

    def again(self, arrays: Sequence[View], numbers: Sequence[Atom]) -> tuple[Step, ...]:
        return self._apart(self._arguments(arrays, numbers))

    def of_rule(
        self,
        rule: Callable[..., Any],
        arrays: Sequence[View],
        numbers: Sequence[Atom],
        shadows: Sequence[View],
    ) -> tuple[Step, ...]:
        trace, others, arguments = self.site.frame.trace, iter(shadows), []
        for each in self._arguments(arrays, numbers):
            has_shadow = isinstance(each, Array) and is_float(trace, each)
            arguments += [each, self._array(next(others))] if has_shadow else [each]
        name = getattr(rule, "__name__", self.name)
        call = replace(self, function=trace.guards.read("{}", rule), name=name, arguments=arguments)
        first_slot = len(trace.buffers)
        step = call.as_step(call._apart(arguments), CapturedRules(call.again, None, None), first_slot)
        return (step,) if step.calls_python else step.body

    def _array(self, view: View) -> Array:
        trace = self.site.frame.trace
        is_whole = view == views.whole(view.slot, trace.buffers[view.slot].shape)
        return Array(view, version_of(view.slot, trace.store), is_whole)

    def _arguments(self, arrays: Sequence[View], numbers: Sequence[Atom]) -> list[Value]:
        other_arrays, other_numbers = iter(arrays), iter(numbers)

        def moved(value: Value) -> Value:
            if isinstance(value, Array):
                return self._array(next(other_arrays))
            return replace(value, atom=next(other_numbers)) if isinstance(value, Number) else value

        return list(map(moved, self.arguments))

    def _apart(self, arguments: Sequence[Value]) -> tuple[Step, ...]:
        """Captures the call as a statement of its own, and forgets what it does to attributes."""
        frame, trace = self.site.frame, self.site.frame.trace
        node = ast.Call(ast.Constant(None), [], [])
        saved = frame.calling, trace.store
        frame.calling, trace.store = Calling(ast.Expr(node), node, None), dict(trace.store)
        try:
            return self.traced(arguments)[1]
        finally:
            frame.calling, trace.store = saved
