"""Writes one of a kernel's loops as a Python tasklet, with a memlet for each element that it uses."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dace
from dace.symbolic import symstr

from stencilgen.compiler.codegen.names import Names
from stencilgen.compiler.schedule.kernel import Kernel
from stencilgen.errors import BuildError
from stencilgen.ir import build
from stencilgen.ir.faults import is_report
from stencilgen.ir.nearby import as_selects
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Call,
    Expr,
    Field,
    If,
    K,
    Level,
    Literal,
    Region,
    Scalar,
    Stmt,
    While,
    source_name,
)
from stencilgen.ir.traversal import bottom_up, map_expressions, uses
from stencilgen.ir.types import Op
from stencilgen.sdfg.pure.containers import Container
from stencilgen.sdfg.pure.operators import Spelling, cast

_LONGEST_EXPRESSION = 400
"""Characters. A longer one goes into a variable, since Python's parser and DaCe limit the depth."""
_INDENT = "    "


@dataclass(frozen=True)
class KernelData:
    """Where a kernel's tasklets find their data. `mailbox` is the array that gets a fault's number."""

    kernel: Kernel
    domain: Sequence[Any]
    fields: Mapping[str, Field]
    containers: Mapping[str, Container]
    scalars: Mapping[str, Container]
    mailbox: str


class Connection(NamedTuple):
    """A connector's type, and the memlet on its edge."""

    kind: dace.typeclass
    memlet: dace.Memlet


@dataclass
class PythonTasklet:
    """A tasklet that is not yet in a graph. `definitions` is the C++ that must come before it."""

    code: str = ""
    definitions: str = ""
    inputs: dict[str, Connection] = field(default_factory=dict)
    outputs: dict[str, Connection] = field(default_factory=dict)


class _Touched(NamedTuple):
    """What an access touches: an offset for each axis, and then the data indices. None is for run time."""

    name: str
    subscripts: tuple[int | None, ...]


def write_tasklet(body: Sequence[Stmt], point: Sequence[Any], data: KernelData) -> PythonTasklet:
    """The tasklet that runs `body` at one point, whose coordinates are the symbols in `point`."""
    with_exact_reads = [map_expressions(stmt, bottom_up(as_selects)) for stmt in body]
    return _TaskletWriter(with_exact_reads, point, data).write()


class _TaskletWriter:
    """An element that is both read and written is kept in a variable, so that reads see the writes.

    That does not do for a field that has run-time subscripts too, since any two of its accesses may meet.
    Such a field is `scattered`, and each of its accesses goes to memory, through a dynamic memlet.
    """

    def __init__(self, body: Sequence[Stmt], point: Sequence[Any], data: KernelData) -> None:
        self.body, self.point, self.data = body, point, data
        self.tasklet = PythonTasklet()
        self.spelling = Spelling()
        self.names: dict[str, Names] = defaultdict(Names)
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.depth = 0
        self.variables: dict[object, str] = {}

        found = [(self._site(use.access), use) for use in uses(body)]
        self.read = {site for site, use in found if not use.is_write}
        self.written = {site for site, use in found if use.is_write}
        self.outside_regions = {site for site, use in found if not use.boxes}
        self.always_written = {self._site(stmt.target) for stmt in body if isinstance(stmt, Assign)}
        indexed = {use.access.name for _, use in found if not use.access.is_static}
        self.scattered = indexed & {site.name for site in self.written}

    def write(self) -> PythonTasklet:
        self._statements(self.body)
        self.tasklet.code = "\n".join([*self.prologue, *self.lines])
        self.tasklet.definitions = self.spelling.definitions
        return self.tasklet

    def _add(self, line: str) -> None:
        self.lines.append(_INDENT * self.depth + line)

    @contextlib.contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._add(f"{header}:")
        self.depth += 1
        length = len(self.lines)
        yield
        if len(self.lines) == length:
            self._add("pass")
        self.depth -= 1

    @contextlib.contextmanager
    def _in_prologue(self) -> Iterator[None]:
        place = self.lines, self.depth
        self.lines, self.depth = self.prologue, 0
        yield
        self.lines, self.depth = place

    def _name(self, prefix: str, like: str, key: object) -> str:
        """The same name for the same key. The prefix keeps it from hiding an array or a symbol."""
        return prefix + self.names[prefix].of(key, source_name(like) or "value")

    def _new_variable(self, like: str) -> str:
        return self._name("__own_", like, object())

    def _keep(self, value: str, like: str) -> str:
        variable = self._new_variable(like)
        self._add(f"{variable} = {value}")
        return variable

    def _statements(self, body: Iterable[Stmt]) -> None:
        for stmt in body:
            match stmt:
                case Assign(target, value):
                    self._assign(target, self._expression(value))
                case If(condition, then, otherwise):
                    with self._block(f"if {self._expression(condition)}"):
                        self._statements(then)
                    if otherwise:
                        with self._block("else"):
                            self._statements(otherwise)
                case While(condition, inner):
                    with self._block("while True"):  # the condition may need statements of its own
                        with self._block(f"if not {self._expression(condition)}"):
                            self._add("break")
                        self._statements(inner)
                case _:
                    assert isinstance(stmt, Region), "no loop holds an unmasked statement"
                    with self._block(f"if {self._is_in(stmt)}"):
                        self._statements(stmt.body)

    def _is_in(self, region: Region) -> str:
        tests = [
            f"{self.point[axis]} {relation} {symstr(bound.at(self.data.domain[axis]))}"
            for axis, limits in enumerate(region.box)
            for relation, bound in ((">=", limits.start), ("<", limits.stop))
            if bound
        ]
        return " and ".join(tests) or "True"

    def _expression(self, expr: Expr) -> str:
        match expr:
            case Literal():
                return self.spelling.literal(expr)
            case Scalar():
                return self._scalar(expr)
            case Level(dtype, axis):
                return cast(str(self.point[axis]), dtype)
            case Access():
                return self._read(expr)
            case Call(Op.STRAYS, (Access() as access,)):
                return self._strays(access, self._run_time_subscripts(access))
            case Call(Op.ATOMIC_ADD):
                message = "the `pure` expansion has no form for `add.at` on a GPU"
                raise BuildError(message, self.data.kernel.span, "Use the `scheduled` implementation.")
            case Call(op, args, dtype):
                operands = [self._expression(arg) for arg in args]
                value = self.spelling.call(op, operands, args[-1].dtype, dtype)
                return self._keep(value, "part") if len(value) > _LONGEST_EXPRESSION else value

    def _scalar(self, scalar: Scalar) -> str:
        """A parameter or an invariant, which the tasklet converts or computes before all else."""
        if scalar.name in self.variables:
            return self.variables[scalar.name]
        if container := self.data.scalars.get(scalar.name):
            connector = self._name("__in_", scalar.name, scalar)
            memlet = container.memlet((), is_dynamic=False, stays_inside=False)
            self.tasklet.inputs[connector] = Connection(container.array.dtype, memlet)
            value = cast(connector, scalar.dtype)
        else:
            with self._in_prologue():
                value = self._expression(dict(self.data.kernel.invariants)[scalar.name])
        variable = self.variables[scalar.name] = self._new_variable(scalar.name)
        self.prologue.append(f"{variable} = {value}")
        return variable

    def _site(self, access: Access) -> _Touched:
        if access.name not in self.data.containers:
            return _Touched(access.name, ())
        offsets: list[int | None] = list(access.offset)
        if access.level is not None:
            offsets[K] = None
        indices = (int(index.value) if isinstance(index, Literal) else None for index in access.index)
        axes = self.data.fields[access.name].axes
        return _Touched(access.name, (*(offsets[axis] for axis in axes), *indices))

    def _has_variable(self, site: _Touched) -> bool:
        is_register = site.name not in self.data.containers
        return is_register or (site in self.read and site in self.written and site.name not in self.scattered)

    def _variable(self, access: Access, needs_value: bool) -> str:
        """The variable that holds an element. One whose first use `needs_value` gets it at the start."""
        site = self._site(access)
        if site not in self.variables:
            variable = self.variables[site] = self._new_variable(access.name)
            if needs_value and access.name in self.data.containers:
                self.prologue.append(f"{variable} = {self._load(access)}")
            elif needs_value:
                zero = self.spelling.literal(build.literal(0, access.dtype))
                self.prologue.append(f"{variable} = {zero}")
        return self.variables[site]

    def _read(self, access: Access) -> str:
        if self._has_variable(self._site(access)):
            return self._variable(access, needs_value=True)
        return self._load(access)

    def _load(self, access: Access) -> str:
        """A stray subscript is clamped, so that the read is harmless."""
        subscripts = {
            n: self.spelling.macro("clamp", "sg::clamp(a, b, c)", [index, *self._limits(access, n)])
            for n, index in self._run_time_subscripts(access).items()
        }
        element = self._element(access, subscripts, is_write=False)
        is_byte = self.data.containers[access.name].array.dtype == dace.uint8
        return f"({element} != 0)" if is_byte else element

    def _assign(self, target: Access, value: str) -> None:
        if is_report(target.name):
            self._report(value)
            return
        if self._has_variable(self._site(target)):
            variable = self._variable(target, needs_value=self.depth > 0)
            self._add(f"{variable} = {value}")
            value = variable
        if target.name in self.data.containers:
            self._store(target, value)

    def _store(self, target: Access, value: str) -> None:
        """A write at a stray subscript is dropped."""
        subscripts = {n: self._keep(index, "index") for n, index in self._run_time_subscripts(target).items()}
        if not subscripts:
            self._add(f"{self._element(target, {}, is_write=True)} = {value}")
            return
        with self._block(f"if not {self._strays(target, subscripts)}"):
            self._add(f"{self._element(target, subscripts, is_write=True)} = {value}")

    def _report(self, value: str) -> None:
        """Sends a fault's number to the mailbox. Of several faults, any one stays."""
        memlet = dace.Memlet(data=self.data.mailbox, subset="0", dynamic=True)
        self.tasklet.outputs["__fault"] = _dynamic_output(dace.int64, memlet)
        number = self._keep(value, "fault")
        with self._block(f"if {number} != 0"):
            self._add(f"__fault = {number}")

    def _run_time_subscripts(self, access: Access) -> dict[int, str]:
        """Their values, by the number of the field's dimension."""
        axes = self.data.fields[access.name].axes
        subscripts = [*(access.level if axis == K else None for axis in axes), *access.index]
        known = self._site(access).subscripts
        return {n: self._expression(each) for n, each in enumerate(subscripts) if each and known[n] is None}

    def _limits(self, access: Access, number: int) -> tuple[str, str]:
        """The first and the last valid value of a run-time subscript."""
        axes = self.data.fields[access.name].axes
        dimension = self.data.containers[access.name].dimensions[number]
        is_argument = any(each.field.name == access.name for each in self.data.kernel.operands)
        if number < len(axes) and not is_argument:  # a temporary has no values beyond the domain's levels
            return "0", symstr(self.data.domain[K] - 1)
        return symstr(dimension.first), symstr(dimension.last)

    def _strays(self, access: Access, subscripts: Mapping[int, str]) -> str:
        tests = [
            self.spelling.macro("strays", "sg::strays(a, b, c)", [index, *self._limits(access, n)])
            for n, index in subscripts.items()
        ]
        return f"({' or '.join(tests)})"

    def _element(self, access: Access, subscripts: Mapping[int, str], is_write: bool) -> str:
        """The connector for an access, with its run-time subscripts, which are valid."""
        container = self.data.containers[access.name]
        connector = self._connector(access, is_write)
        dimensions = {n: container.dimensions[n] for n in subscripts}
        # DaCe simplifies a subscript as algebra, so it gets only a name. It drops dimensions of one point.
        ranged = {n: each for n, each in dimensions.items() if each.first != each.last}
        indices = [
            self._keep(f"{subscripts[n]} - ({symstr(each.first)})", "at") for n, each in ranged.items()
        ]
        if not indices:
            return connector
        if len(indices) == 1 or 1 not in container.array.shape:
            return f"{connector}[{', '.join(indices)}]"
        # DaCe would match several subscripts with the wrong dimensions of such an array.
        strides = (symstr(container.stride(each)) for each in ranged.values())
        offset = " + ".join(f"{index} * ({stride})" for index, stride in zip(indices, strides, strict=True))
        return f"{self.spelling.macro('elements', '(a)', [connector])}[{offset}]"

    def _connector(self, access: Access, is_write: bool) -> str:
        site = self._site(access)
        connector = self._name("__out_" if is_write else "__in_", access.name, site)
        side = self.tasklet.outputs if is_write else self.tasklet.inputs
        if connector not in side:
            side[connector] = self._connection(site, is_write)
        return connector

    def _connection(self, site: _Touched, is_write: bool) -> Connection:
        container = self.data.containers[site.name]
        coordinates = list(site.subscripts)
        for n, axis in enumerate(self.data.fields[site.name].axes):
            if coordinates[n] is not None:
                coordinates[n] += self.point[axis]
        is_conditional = is_write and site not in self.always_written
        is_dynamic = is_conditional or None in site.subscripts or site.name in self.scattered
        # A region inside a `while` is a branch in the tasklet, and its elements may not exist elsewhere.
        memlet = container.memlet(coordinates, is_dynamic, stays_inside=site not in self.outside_regions)
        dtype = container.array.dtype
        if is_write and is_dynamic:
            return _dynamic_output(dtype, memlet)
        return Connection(dtype if memlet.subset.num_elements() == 1 else dace.pointer(dtype), memlet)


def _dynamic_output(dtype: dace.typeclass, memlet: dace.Memlet) -> Connection:
    """An output that a tasklet may write never, once or many times.

    DaCe generates no store for one unless it is a pointer. It fails to remove a pointer that nothing reads,
    but does not try if the volume is a number above 1.
    """
    memlet.volume = 2
    return Connection(dace.pointer(dtype), memlet)
