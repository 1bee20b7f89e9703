"""One program of a bundle: its kernels, its entry in the manifest, and the table for native/program.h."""

import functools
import inspect
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from stencilgen.aot import plan_tables, states
from stencilgen.aot.captures import ExitValues, Exported, capture_for_export
from stencilgen.aot.changeable import follow_settings
from stencilgen.aot.constants import find_settings
from stencilgen.aot.kernels import BundleBuilder
from stencilgen.aot.manifest import Entry, Parameter
from stencilgen.aot.processors import machine_of
from stencilgen.aot.ranks import RankProgram, example_grid, rank_programs
from stencilgen.aot.stencils import from_signature
from stencilgen.api.program import Program
from stencilgen.building.requests import SpecSource
from stencilgen.compiler.codegen.names import Names
from stencilgen.compiler.codegen.tables import Raw, initialiser
from stencilgen.errors import CaptureError, describe
from stencilgen.info import AccessKind
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Literal
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import steps, swapped_slots
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.values import Array, Flavour, Number, Object, Value
from stencilgen.programs.planning.pipeline import plan_program
from stencilgen.runtime.plans.instructions import Registers, slot_register
from stencilgen.runtime.words import as_word

_ANY_WORD = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class ProgramExport:
    """A program that is to go into a bundle, with the arguments of an example call."""

    name: str
    program: Program[Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @functools.cached_property
    def exported(self) -> Exported:
        return capture_for_export(self.program, self.args, self.kwargs)


class ProgramBuild:
    """One program on its way into a bundle. Making it plans the program, and starts its kernels."""

    def __init__(self, export: ProgramExport, rank_counts: Sequence[int], builder: BundleBuilder) -> None:
        self._exported, self._builder = export.exported, builder
        captured, trace = self._exported.captured, self._exported.trace
        program = replace(captured.program, device=builder.device)
        machine = machine_of(builder.device, builder.target)
        self._shares = [
            (each, plan_program(each.program, builder.tuned.plan_choices(each.program), machine))
            for each in rank_programs(captured, program, rank_counts)
        ]
        self._needed = {slot for _, plan in self._shares for slot in plan.slots()}
        self._written = {part.slot for step in steps(program.body) for part in effects(step).writes}
        self._swapped = swapped_slots(program.body).keys()
        self._written |= self._swapped
        self._examples = {
            array.view.slot: found.value
            for found, array in trace.arrays.items()
            if array not in self._exported.parameters.values()
        }
        stem = str(len(list((builder.draft / "src").glob("*.values"))))
        self._first_values = states.embed_values(program, self._examples, stem, builder.draft / "src")
        self._values, self.entry = self._describe(export)
        self._add_settings()
        if grid := example_grid(captured):
            self.entry = replace(
                self.entry, halo=tuple(axis.halo for axis in grid.axes), ranks=tuple(rank_counts)
            )
        self._jobs = {}
        for spec in dict.fromkeys(spec for _, plan in self._shares for spec in plan.specs()):
            source = SpecSource(spec, machine, builder.tuned.kernel_choices(spec))
            self._jobs[spec] = builder.add_kernel(spec.name, f"in {export.name}", source, source.lower())

    def _state(self) -> list[tuple[str, Value]]:
        """The arrays and numbers that the program does not get as arguments, sorted by name."""
        exported, trace = self._exported, self._exported.trace
        arguments = exported.parameters.values()
        arrays = [(found.name, array) for found, array in trace.arrays.items() if array not in arguments]
        numbers = [(heap.original(trace, place).name, number) for place, number in exported.numbers.items()]
        members: list[tuple[str, Value]] = [*arrays, *numbers]
        return sorted(members, key=lambda member: member[0])

    def _describe(self, export: ProgramExport) -> tuple[list[Value], Entry]:
        """The tracer of each parameter, and the entry for the manifest. The state comes first."""
        exported, state = self._exported, self._state()
        span = exported.captured.program.span
        names = Names(declared.name for declared in exported.parameters)
        parameters = [
            replace(self._parameter(names.fresh(name), each), is_state=True) for name, each in state
        ]
        for declared, value in exported.parameters.items():
            parameters.append(replace(self._parameter(declared.name, value), **from_signature(declared)))
            if isinstance(value, Object):
                limit = f"must know `{declared.name}`, so it takes only the value {value.value}"
                warnings.warn(describe(f"`{export.name}` {limit}", span), RuntimeWarning, stacklevel=1)
            if state and declared.name == "state":
                hint = "Rename it: a program's arrays and numbers from other places are passed as `state`."
                raise CaptureError("a parameter is called `state`", span, hint)
        result = exported.endings[0].result
        if not all(map(scalars.is_number, _results(result))):
            message = f"`{export.name}` returns {heap.described(result)}, and a bundle returns only numbers"
            raise CaptureError(message, span, "Write to an array that is passed in.")
        entry = Entry(
            export.name,
            inspect.cleandoc(export.program.__doc__ or ""),
            tuple(parameters),
            results=tuple(str(scalars.kind_of(each)[0]) for each in _results(result)),
            returns_tuple=type(result) is tuple,
        )
        return [*(value for _, value in state), *exported.parameters.values()], entry

    def _add_settings(self) -> None:
        """Sorts the settings into constants and changeable ones, and writes the code for the latter."""
        exported, trace = self._exported, self._exported.trace
        named = {value: parameter.name for parameter, _, value in self._placed() if parameter.is_state}
        members = {found: named[array] for found, array in trace.arrays.items() if array in named}
        settings, names = find_settings(exported, members), Names()
        numbers = {found: names.fresh(setting.name) for found, setting in settings if found}
        used = {variable for _, plan in self._shares for variable in plan.program.inputs}
        endings = exported.endings.values()
        handed_back = [value for each in endings for value in (*each.moves.values(), *_results(each.result))]
        self._code = code = follow_settings(trace, numbers, used, handed_back)
        constants = dict.fromkeys(setting for found, setting in settings if found not in code.settings)
        changeable = (
            replace(setting, name=numbers[found], dtype=str(code.settings[found].dtype))
            for found, setting in settings
            if found in code.settings
        )
        self.entry = replace(self.entry, settings=tuple(constants), changeable=tuple(changeable))

    def _parameter(self, name: str, value: Value) -> Parameter:
        if not isinstance(value, Array):
            return Parameter(name, str(scalars.kind_of(value)[0]), None, int(AccessKind.READ))
        slot, program = value.view.slot, self._exported.captured.program
        buffer = program.buffers[slot]
        if not buffer.shape:
            raise CaptureError(f"`{name}` has no dimensions", program.span, "Give it one, or use a number.")
        access = AccessKind.READ_WRITE if slot in self._written else AccessKind.READ
        used = int(access) if slot in self._needed else 0
        strides = () if slot in self._exported.captured.local_buffers else buffer.strides
        parameter = Parameter(name, str(buffer.dtype), len(buffer.shape), used)
        return replace(parameter, shape=buffer.shape, strides=strides, has_values=slot in self._first_values)

    def table(self, name: str) -> str:
        """The C++ that defines `name` as a `Program` of program.h. It waits for the kernels."""
        lines = [each.declaration for each in self._first_values.values()]
        shares = []
        for number, (share, plan) in enumerate(self._shares):
            cache = f"{name}_cache_{number}"
            table = self._plan_table(plan, cache)
            lines += [*table.declarations, f"static PlanCache {cache};"]
            shares.append((*self._share(share, plan, table), (*table.members, Raw(f"&{cache}"))))
        counts = " or ".join(map(str, self.entry.ranks)) or None
        program = zlib.crc32(name.encode()), self.entry.words, counts, shares
        return "\n".join([*dict.fromkeys(lines), f"constexpr Program {name} = {initialiser(program)};"])

    def _plan_table(self, plan: LaunchPlan, stem: str) -> plan_tables.PlanTable:
        kernels = {spec: self._jobs[spec].result() for spec in plan.specs()}
        if self._builder.device is Device.CPU:
            return plan_tables.cpu_table(self._code.ahead_of(plan), kernels)
        return plan_tables.gpu_table(self._code.ahead_of(plan), kernels, int(self._builder.target), stem)

    def _share(self, share: RankProgram, plan: LaunchPlan, table: plan_tables.PlanTable) -> tuple[Any, ...]:
        """A `Share`, but for its plan."""
        code, registers = self._code, table.assembly.registers
        places, state_bytes = states.lay_out(share.program, self._examples)
        columns = [each.start for each in share.columns] + [each.stop - 1 for each in share.columns]
        settings = [
            (word, registers.given[variable], as_word(found.value, variable.dtype))
            for word, (found, variable) in enumerate(code.settings.items(), self.entry.first_setting)
        ]
        exits = [self._exit(status, ending, registers) for status, ending in self._exported.endings.items()]
        exits += [(status, Raw("bad_argument"), reason, ()) for status, reason in code.refusals.items()]
        exits = [(*each, each[0] in share.lone_stops) for each in exits]
        return (
            *(share.ranks, share.rank, columns, state_bytes),
            *(
                self._arrays(share, places),
                self._numbers(registers),
                settings,
                registers.given[code.is_changed],
            ),
            *(self._initial(plan, registers), exits, plan_tables.communications(table.assembly)),
        )

    def _placed(self) -> list[tuple[Parameter, int, Value]]:
        """Each parameter, with its first word in a call and its tracer."""
        return list(zip(self.entry.parameters, self.entry.places(), self._values, strict=False))

    def _arrays(self, share: RankProgram, places: dict[int, int]) -> list[tuple[Any, ...]]:
        """The rows of `GivenArray`."""
        rows = []
        for parameter, word, value in self._placed():
            if not isinstance(value, Array):
                continue
            slot = value.view.slot
            buffer = share.program.buffers[slot]
            layout = buffer.shape, buffer.strides, buffer.memory, buffer.offset
            uses = slot in self._needed, slot in self._written
            first: tuple[Any, ...] = ()
            if values := self._first_values.get(slot):
                columns = share.columns if parameter.is_on_grid else ()
                start = sum(
                    each.start * stride for each, stride in zip(columns, values.strides, strict=False)
                )
                first = Raw(values.symbol), start, values.strides
            head = parameter.name, word, buffer.dtype.size, slot_register(slot)
            rows.append((*head, *layout, *uses, places.get(slot, -1), first))
        return rows

    def _initial(self, plan: LaunchPlan, registers: Registers) -> list[int]:
        """The registers as they start. The inputs that are no arguments have the example's values."""
        words = list(registers.initial())
        inputs = {variable: self._exported.trace.inputs[variable].value for variable in plan.program.inputs}
        for variable, value in (inputs | self._code.inputs).items():
            words[registers.given[variable]] = as_word(value, variable.dtype)
        return words

    def _numbers(self, registers: Registers) -> list[tuple[Any, ...]]:
        """The rows of `GivenNumber`."""
        rows = []
        for parameter, word, value in self._placed():
            if isinstance(value, Object):
                only = as_word(value.value, parameter.type)
                refusal = f"must be {value.value}, as in the example"
                rows.append((parameter.name, refusal, word, 0, only, only, only))
            elif isinstance(value, Number):
                is_limited = value.dtype is DType.INT64 and Flavour.PYTHON in value.flavours
                limits = (-scalars.LARGEST_INT, scalars.LARGEST_INT) if is_limited else _ANY_WORD
                register = registers.given.get(value.atom, 0)
                first = as_word(self._exported.trace.inputs[value.atom].value, value.dtype)  # type: ignore[index]
                rows.append((parameter.name, "must stay within 2^62", word, register, *limits, first))
        return rows

    def _exit(self, status: int, ending: ExitValues, registers: Registers) -> tuple[Any, ...]:
        """An `Exit`: why the program fails there, if it does, and its new state and results."""
        trace, numbers = self._exported.trace, self._exported.numbers
        now = {numbers.get(place) or heap.original(trace, place): new for place, new in ending.moves.items()}
        state = [now.get(value, value) for parameter, _, value in self._placed() if parameter.is_state]
        outputs = [
            (word, *self._source(value, registers))
            for word, value in enumerate([*state, *_results(ending.result)], self.entry.places()[-1])
        ]
        if not status:
            return status, Raw("ok"), None, outputs
        failure = trace.failures[status - 1]
        place = f"{PurePath(failure.span.file).name}:{failure.span.line}: " if failure.span else ""
        if failure.reason:
            return status, Raw("stopped"), place + failure.reason, outputs
        reason = f"`{failure.function.__name__}` has no result here, or one that a program cannot go on with"
        return status, Raw("stopped"), place + reason, outputs

    def _source(self, value: Value, registers: Registers) -> tuple[Raw, int]:
        """Where an `Output` comes from. An array's value is the word at which the caller passed it."""
        if isinstance(value, Array):
            if value.version and value.view.slot in self._swapped:
                return Raw("swapped_array"), slot_register(value.view.slot)
            return Raw("constant"), next(word for _, word, own in self._placed() if own == Array(value.view))
        if isinstance(value, Number) and not isinstance(value.atom, Literal):
            return Raw("in_register"), registers.given[value.atom]
        if isinstance(value, Object) and value in self._code.handed_back:
            return Raw("in_register"), registers.given[self._code.handed_back[value]]
        constant = value.atom if isinstance(value, Number) else value
        return Raw("constant"), as_word(getattr(constant, "value", constant), scalars.kind_of(value)[0])


def _results(result: Value) -> tuple[Value, ...]:
    return () if result is None else result if type(result) is tuple else (result,)
