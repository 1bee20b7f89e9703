"""A backward sweep that is kept apart from its forward sweep, to be run later and any number of times."""

from collections.abc import Sequence

from stencilgen.derivatives.programs.renaming import renamed
from stencilgen.derivatives.programs.ruled_calls import all_steps, expanded
from stencilgen.derivatives.programs.shadows import holder_of
from stencilgen.derivatives.programs.slicing import Data, inputs_of
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.derivatives.programs.zeros import fold_zeros
from stencilgen.derivatives.tracing.leaves import allocator_of, collected, moved, seed
from stencilgen.derivatives.tracing.traced_calls import TracedCall, structures_at
from stencilgen.errors import ArgumentTypeError, DerivativeError
from stencilgen.ir import views
from stencilgen.ir.launches import slots_used, variables_read, variables_set
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Callback, LibraryCall, Step
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.intrinsics import CallSite
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace, version_of
from stencilgen.programs.capture.values import Array, Flavour, Object, Value


class BackwardSweep:
    """The steps of a pull-back, in the slots and variables of the capture that made them.

    Its *residuals* are the arrays and numbers that it needs of the forward sweep. It holds none of them.
    """

    def __init__(self, call: TracedCall, backward: Sequence[Step], is_single: bool) -> None:
        clearing = call.writer()
        call.shadows.clear(clearing)
        self.clearing, self.body = tuple(clearing.steps), tuple(expanded(backward))
        for step in all_steps(self.body):
            if isinstance(step, Callback):
                message = f"a pull-back cannot hold the callback `{step.name}`"
                raise DerivativeError(
                    message, step.span, "Use `grad` of the result's product with the cotangent."
                )
        self.inputs, self.outputs, self.sources, self.sinks = (
            call.inputs,
            call.outputs,
            call.sources,
            call.sinks,
        )
        self.is_single, self.span, self.device = is_single, call.lines.definition(), call.trace.device
        self.buffers, self.waits = tuple(call.trace.buffers), call.trace.waits
        self.distribution, self.fields = call.trace.distribution, call.trace.local_buffers().keys()

        everything = [*self.clearing, *self.body]
        needed, changed = inputs_of(everything, self.buffers), Data(self.buffers)
        changed.add_changes(everything)
        self.slots, self.changed = sorted(needed.slots()), changed.slots()
        self.variables = sorted(needed.variables, key=lambda each: each.name)

    def residuals(self, trace: Trace) -> tuple[Value, Value]:
        arrays = (
            Array(views.whole(n, self.buffers[n].shape), version_of(n, trace.store)) for n in self.slots
        )
        return tuple(arrays), tuple(scalars.number(each, Flavour.NUMPY) for each in self.variables)

    def capture(
        self, site: CallSite, arrays: Sequence[Array], numbers: Sequence[Value], cotangent: Value
    ) -> Value:
        """Emits the steps, in new slots and variables. A residual that they would change is copied."""
        trace = site.frame.trace
        trace.device, trace.waits = trace.device or self.device, trace.waits or self.waits
        if self.distribution and trace.distribution not in (None, self.distribution):
            raise DerivativeError("this pull-back belongs to another grid", trace.span)
        trace.distribution = trace.distribution or self.distribution
        calls_library = any(isinstance(step, LibraryCall) for step in all_steps(self.body))
        writer = StepWriter(allocator_of(trace, calls_library), trace.span or self.span)
        given = {slot: trace.view(array) for slot, array in zip(self.slots, arrays, strict=True)}
        slopes = [slope for slope in (*self.sources, *self.sinks) if slope]
        holders = {holder_of(leaf) for slope in slopes for leaf in slope[:2] if leaf is not None}
        for step in all_steps([*self.clearing, *self.body]):
            holders |= slots_used(step) | variables_read(step) | variables_set(step)

        slots = {slot: view.slot for slot, view in given.items() if slot not in self.changed}
        for slot in sorted(each for each in holders if isinstance(each, int) and each not in slots):
            buffer = self.buffers[slot]
            like = buffer.name, buffer.dtype, buffer.shape, buffer.strides
            slots[slot] = writer.allocator.dense(*like, is_field=slot in self.fields).slot
            if slot in given:
                writer.copy(writer.allocator.whole(slots[slot]), given[slot])
        own = sorted((each for each in holders if isinstance(each, Scalar)), key=lambda each: each.name)
        variables = {each: trace.variable(each.name, each.dtype) for each in own}
        for variable, number in zip(self.variables, numbers, strict=True):
            writer.set(variables[variable], scalars.lift(trace, number).atom)

        structures = structures_at(site)
        sources, sinks = (
            [moved(each, slots, variables) for each in some] for some in (self.sources, self.sinks)
        )
        writer.emit(*renamed(self.clearing, slots, variables))
        seed(structures, self.outputs, sinks, cotangent, "cotangent", writer, trace.span or self.span)
        writer.emit(*renamed(self.body, slots, variables))
        gradients = collected(structures, self.inputs, sources, writer)
        trace.emit(*fold_zeros(writer.steps, writer.allocator))
        return gradients[0] if self.is_single else gradients


def capture_pull_back(
    site: CallSite, sweep: Value, arrays: Value, numbers: Value, /, *cotangents: Value
) -> Value:
    trace = site.frame.trace
    if len(cotangents) != 1:
        raise ArgumentTypeError(
            "a pull-back takes one cotangent, with the structure of the result", trace.span
        )
    if isinstance(sweep, Object):
        trace.guards.require("{} is {}", sweep, sweep.value)
        sweep = sweep.value
    return sweep.capture(site, heap.items(trace, arrays), heap.items(trace, numbers), cotangents[0])
