"""A defined stencil: what the decorator has found out about it, and how to get code that runs it.

Users never hold one. They hold a `StencilHandle`, through which programs, grids and reports reach it.
"""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from stencilgen.building import runners
from stencilgen.building.graphs import Placement
from stencilgen.compiler import pipeline
from stencilgen.compiler.options import Options
from stencilgen.compiler.passes.lifting import lifted
from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.ir.nodes import Print
from stencilgen.ir.program import Routine
from stencilgen.runtime.backends import Backend
from stencilgen.runtime.checks import unspecified
from stencilgen.runtime.checks.arguments import CheckedCall, check_call
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.runners.base import Runner
from stencilgen.runtime.runners.watched import WatchedRunner


@dataclass(eq=False)
class DefinedStencil:
    """A stencil's IR (in `interface`), its backend and options, and the `factory` of its runners."""

    signature: inspect.Signature
    interface: Interface
    backend: Backend
    options: Options
    factory: runners.Factory
    fingerprint: str
    prints: dict[str, Print] = field(default_factory=dict)
    has_source: bool = True
    """False for a stencil from a bundle, whose IR has only the parameters."""

    def __post_init__(self) -> None:
        self.positional = [p.name for p in self.signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def heading(self) -> str:
        """Such as `diffuse(q, out, rate)`."""
        return f"{self.name}({', '.join(self.signature.parameters)})"

    @property
    def is_watched(self) -> bool:
        """Whether its calls are checked for faults, or print."""
        return bool(self.interface.stencil.blocks and (self.options.check or self.prints))

    @functools.cached_property
    def identity(self) -> str:
        """A text that is equal for stencils that no call can tell apart."""
        parameters = [(p.name, p.kind, p.default) for p in self.signature.parameters.values()]
        return repr((self.fingerprint, parameters, self.options.device_sync, self.is_watched))

    @functools.cached_property
    def routine(self) -> Routine:
        """The stencil as a program's IR calls it."""
        return pipeline.routine_of(self.interface.without_limits, self.options.strict)

    @functools.cached_property
    def lifted_routine(self) -> Routine:
        """The same, with the axes that a 2D or a 1D stencil lacks."""
        stencil = lifted(self.interface.without_limits, self.interface.absent_axes)
        return pipeline.routine_of(stencil, self.options.strict)

    def runner(self, placement: Placement | None, corner: tuple[int, int] = (0, 0)) -> Runner:
        """Makes a runner. Its prints and faults call the domain's first column `corner`."""
        runner = self.factory(placement)
        if not self.is_watched:
            return runner
        dry = self.factory.dry(placement) if isinstance(self.factory, runners.CompiledRunnerFactory) else None
        return WatchedRunner(runner, dry, self.prints, self.options.check, corner)

    def add_positional(self, args: tuple[Any, ...], arguments: dict[str, Any]) -> None:
        """Enters `args` in `arguments`, under their parameters' names."""
        given = len(args) + len(arguments)
        arguments.update(zip(self.positional, args, strict=False))
        if len(arguments) != given:
            raise ArgumentTypeError(f"{self.heading}: too many arguments, or one that is given twice")

    def with_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A value for each parameter. Only one that the stencil never uses may have none."""
        parameters = self.signature.parameters
        if unknown := [name for name in arguments if name not in parameters]:
            raise ArgumentTypeError(f"{self.heading}: unexpected argument '{unknown[0]}'")
        complete = {name: arguments.get(name, parameter.default) for name, parameter in parameters.items()}
        for name in (*self.interface.fields, *self.interface.scalars):
            if complete[name] is inspect.Parameter.empty:
                raise ArgumentTypeError(f"{self.heading}: missing argument '{name}'")
        return complete

    def check(
        self, arguments: Mapping[str, Any], origin: Any, domain: Any, reorder: bool, validate: bool
    ) -> CheckedCall:
        """Checks a call in full, and infers its origins and domain."""
        complete = self.with_defaults(arguments)
        device = self.backend.device
        return check_call(
            self.interface, complete, origin, domain, device, reorder=reorder, validate=validate
        )

    def claim(self, call: CheckedCall) -> None:
        """Refuses a call that would read what a program has left unspecified in scratch."""
        if self.has_source:
            unspecified.claim_call(self.routine, call)
        else:
            outputs = self.interface.outputs
            inputs = {name: each.array for name, each in call.fields.items() if name not in outputs}
            unspecified.claim_whole(self.name, inputs)


class StencilHandle:
    """The base of the stencils that users call: plain, frozen and lazy ones."""

    _defined: DefinedStencil
    _placement: Placement | None = None
    """What it is frozen on."""
    _has_own_class: ClassVar[bool] = False
    """Whether each stencil of this kind is the one instance of a subclass."""

    @functools.cached_property
    def _identity(self) -> str:
        """A text that is equal for handles that no call can tell apart."""
        if self._placement is None:
            return self._defined.identity
        return repr((self._defined.identity, self._placement.origins, self._placement.domain))


def unwrap_stencil(subject: Any) -> tuple[DefinedStencil, Placement | None]:
    """The stencil behind what a user has passed, and what it is frozen on. It must have its source."""
    if not isinstance(subject, StencilHandle):
        hint = "Pass what `gtscript.stencil`, `lazy_stencil` or `freeze` returned."
        raise ArgumentTypeError(f"{shown(subject)} is not a stencil", hint=hint)
    if not subject._defined.has_source:
        hint = "Use the one that it was built from."
        raise ArgumentError("a stencil from a bundle has no source", hint=hint)
    return subject._defined, subject._placement
