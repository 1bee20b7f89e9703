"""Runs a program's function in Python, with each stretch that could be captured replaced by its plan."""

import functools
import threading
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from stencilgen import pipeline
from stencilgen.capture.attributes import lookup
from stencilgen.capture.hooks import HOST, with_hooks
from stencilgen.capture.source import Definition, definition_of, is_library_code
from stencilgen.capture.stretches import Captured, Start, Stretch, capture
from stencilgen.capture.values import Wrapper
from stencilgen.hosting.grid_parts import make_part
from stencilgen.hosting.parts import Part
from stencilgen.ir.program import Run, steps
from stencilgen.modes import Device
from stencilgen.runtime.cpu_plan import Workspace
from stencilgen.span import Span
from stencilgen.toolchain.compiler import find_compiler, warn_of_fallback

_MOST_VARIANTS = 32
_RETRIES = 3


class Site:
    """The stretches that start at one statement, from the longest. One without a part is left to Python."""

    def __init__(self, start: Start) -> None:
        self.start, self.limit = start, len(start.body)
        self.variants: list[tuple[Stretch, Part | None]] = []
        self.obstacles: dict[tuple[Span | None, str], None] = {}
        self._retries = _RETRIES
        self.latest: Part | None = None

    def find(self, variables: FunctionType, hosts: "Hosts") -> tuple[Stretch, Part | None, Any, Any] | None:
        """Also returns what the guards have read, and the addresses of the arrays."""
        deepest = 0
        for stretch, part in self.variants:
            values = stretch.guards(variables.__closure__, variables)
            if type(values) is int:
                deepest = max(deepest, values)
            elif part is None or (addresses := part.addresses(values)) is not None:
                return stretch, part, values, part and addresses
        with hosts.lock:
            if len(self.variants) >= _MOST_VARIANTS:  # what keeps changing is left out from now on
                self.limit, self.variants = min(deepest, self.limit - 1), []
            if not self.limit:
                return None
            stretch, part = self._capture(variables, hosts.workspace)
        values = stretch.guards(variables.__closure__, variables)
        # A guard can fail at once where what it reads is new at each read.
        if type(values) is int or (part and (addresses := part.addresses(values)) is None):
            return None
        return stretch, part, values, part and addresses

    def _capture(self, variables: FunctionType, workspace: Workspace) -> tuple[Stretch, Part | None]:
        with pipeline.without_collection():
            stretch = capture(self.start, variables.__closure__ or (), variables, self.limit, is_running=True)
        part = (
            make_part(stretch.captured, workspace)
            if stretch.captured and self._pays(stretch.captured)
            else None
        )
        if stretch.obstacle and not stretch.count:
            self.obstacles[stretch.obstacle] = None
        if stretch.may_pass and self._retries:
            self._retries -= 1
        else:
            self.variants = sorted([(stretch, part), *self.variants], key=lambda variant: -variant[0].count)
        return stretch, part

    def _pays(self, captured: Captured) -> bool:
        """A callback's own array arithmetic is not worth compiling."""
        if captured.has_work and captured.program.device is Device.CPU and find_compiler() is None:
            warn_of_fallback()
            return False
        needs_kernels = any(isinstance(step, Run) for step in steps(captured.program.body))
        return captured.has_work and (self.start.is_outermost or captured.has_stencils or not needs_kernels)


class _Running:
    """One call of a function. Its hooks ask here."""

    __slots__ = ("_host", "_plain", "_skipped", "_variables", "has_returned", "result")

    def __init__(self, host: "Host", variables: FunctionType) -> None:
        self._host, self._variables = host, variables
        self._skipped, self._plain = 0, range(0)
        self.has_returned, self.result = False, None

    def needs(self, number: int) -> bool:
        """False if a plan has done the statement."""
        self.has_returned = False
        if self._skipped:
            self._skipped -= 1
            return False
        site = self._host.sites[number]
        if number in self._plain or not site.limit:
            return True
        self._plain = range(0)
        if (found := site.find(self._variables, self._host.hosts)) is None:
            return True
        stretch, part, values, addresses = found
        site.latest = part
        if part is None:
            end = number
            for _ in range(stretch.count):
                end = self._host.hooked.ends[end]
            self._plain = range(number + 1, end)
            return True
        if objection := part.objection(values):
            site.obstacles[site.start.definition.source.span(site.start.body[0]), objection] = None
            return True
        self.result, self.has_returned = part.run(values, addresses), part.captured.returns
        self._skipped = 0 if self.has_returned else stretch.count - 1
        return False


class Host:
    """One function of a program."""

    def __init__(self, hosts: "Hosts", definition: Definition, code: CodeType, is_outermost: bool) -> None:
        self.hosts, self.hooked = hosts, with_hooks(definition, code)
        self.sites = [Site(start._replace(is_outermost=is_outermost)) for start in self.hooked.starts]
        self.enter, self.callee = functools.partial(_Running, self), hosts.callee
        self._cells = [
            None if name == HOST else code.co_freevars.index(name) for name in self.hooked.code.co_freevars
        ]
        self._own_cell = CellType(self)

    def stand_in_for(self, function: FunctionType) -> FunctionType:
        known = function.__closure__ or ()
        cells = tuple([self._own_cell if number is None else known[number] for number in self._cells])
        result = FunctionType(
            self.hooked.code, function.__globals__, function.__name__, function.__defaults__, cells
        )
        result.__kwdefaults__ = function.__kwdefaults__
        return result


class Hosts:
    """All that one program has captured and built."""

    def __init__(self) -> None:
        self.lock, self.workspace = threading.RLock(), Workspace()
        self._hosts: dict[tuple[int, bool], tuple[CodeType, Host | None]] = {}

    def sites(self) -> Iterator[Site]:
        return (site for _, host in list(self._hosts.values()) if host for site in host.sites)

    def hooked(self, function: FunctionType, is_outermost: bool) -> Callable[..., Any]:
        code = function.__code__
        if (key := (id(code), is_outermost)) not in self._hosts:
            with self.lock:
                self._hosts.setdefault(key, (code, self._host(function, is_outermost)))
        host = self._hosts[key][1]
        return host.stand_in_for(function) if host else function

    def _host(self, function: FunctionType, is_outermost: bool) -> Host | None:
        if not is_outermost and is_library_code(function):
            return None
        try:
            found = definition_of(function)
            return None if isinstance(found, str) else Host(self, found, function.__code__, is_outermost)
        except RecursionError:  # an expression of hundreds of terms
            return None

    def callee(self, callee: Any) -> Any:
        """What to call in its place."""
        kind = type(callee)
        if kind is FunctionType:
            return self.hooked(callee, False)
        if kind is MethodType and type(callee.__func__) is FunctionType:
            return MethodType(self.hooked(callee.__func__, False), callee.__self__)
        if kind is functools.partial:
            return functools.partial(self.callee(callee.func), *callee.args, **callee.keywords)
        if issubclass(kind, Wrapper):
            return self.callee(callee.__wrapped__)
        method = lookup(kind.__mro__, "__call__")
        return MethodType(self.hooked(method, False), callee) if type(method) is FunctionType else callee
