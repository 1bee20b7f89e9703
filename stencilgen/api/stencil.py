"""The stencil objects that users call.

A call first asks its runner to replay an earlier one just like it. Any other goes through `calls.py`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from stencilgen.api.calls import check_and_run, is_on_grid, tune_call, tune_on_grid
from stencilgen.api.exec_info import end_call, end_run, start_call, start_run
from stencilgen.api.orchestration import Orchestrable
from stencilgen.building import graphs
from stencilgen.building.embedding import embed
from stencilgen.building.stencils import DefinedStencil, StencilHandle
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.explain.explainable import Explainable
from stencilgen.info import Boundary
from stencilgen.ir.modes import Mode
from stencilgen.ir.nodes import Domain
from stencilgen.runtime.checks.arguments import (
    check_domain,
    check_levels,
    explicit_origins,
    field_origin,
    full_origin,
    origin_entries,
    shared_origin,
)
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.unspecified import may_be_among, records
from stencilgen.runtime.runners.base import Runner
from stencilgen.tuning.session import DEFAULT_BUDGET, Tuning, deadline_after

if TYPE_CHECKING:
    from dace import SDFG

    from stencilgen.api.derived_stencils import Derivation

_CALL_OPTIONS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
    for name, default in (("origin", None), ("domain", None), ("validate_args", True), ("exec_info", None))
]


class _CallableStencil(StencilHandle, Orchestrable, Explainable):
    """What a stencil and its frozen forms share."""

    def to_sdfg(self, mode: Mode = Mode.STENCIL) -> "SDFG":
        """The unexpanded graph. Strides stay open, and so do origins and domain unless it is frozen."""
        stencil = self._defined
        strict = stencil.options.strict
        return graphs.to_sdfg(stencil.interface.stencil, stencil.backend, strict, mode, self._placement)

    def _frozen_for_dace(self, arguments: Mapping[str, Any], origin: Any, domain: Any) -> "SDFG":
        if self._placement:
            if origin is not None or domain is not None:
                raise ArgumentError("a frozen stencil takes neither `origin` nor `domain`")
            origin, domain = self._placement.origins, self._placement.domain
        stencil = self._defined
        strict = stencil.options.strict
        return embed(stencil.interface, stencil.signature, stencil.backend, strict, arguments, origin, domain)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class StencilObject(_CallableStencil):
    """A checked stencil. Its first call builds it; calls update arrays in place."""

    _has_own_class = True
    _gt_id_: str
    _reduced: Callable[[], Any] | None = None
    """Gives what `__reduce__` does."""

    def __init__(
        self, defined: DefinedStencil, definition: Any, source: str, constants: Mapping[str, Any]
    ) -> None:
        self._defined = defined
        self._signature = signature = defined.signature
        self.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *_CALL_OPTIONS])

        # Each way in checks its arguments differently, and so remembers its own calls.
        self._call_runner = defined.runner(None)
        self._unvalidated_runner = defined.runner(None)
        self._run_runner = defined.runner(None)

        self.backend = defined.backend.name
        self.definition_func = definition
        self.source = source
        self.constants = constants
        self.field_info = defined.interface.field_info
        self.parameter_info = defined.interface.parameter_info
        self.domain_info = defined.interface.domain_info
        self.options = {
            field.name: getattr(defined.options, field.name)
            for field in dataclasses.fields(defined.options)
            if field.name not in ("externals", "dtypes", "build_info")
        }

    def __call__(
        self,
        /,
        *args: Any,
        domain: Any = None,
        origin: Any = None,
        validate_args: bool = True,
        exec_info: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        """Runs the stencil. By default each origin is 0, and the domain is the largest that fits."""
        if args:
            self._defined.add_positional(args, arguments)
        runner = self._call_runner if validate_args else self._unvalidated_runner
        if exec_info is not None:
            self._call_timed(runner, arguments, origin, domain, validate_args, exec_info)
        elif (records and may_be_among(arguments)) or not runner.replay(arguments, origin, domain):
            check_and_run(
                self._defined, runner, arguments, origin, domain, reorder=True, validate=validate_args
            )

    def _call_timed(
        self,
        runner: Runner,
        arguments: dict[str, Any],
        origin: Any,
        domain: Any,
        validate: bool,
        exec_info: dict[str, Any],
    ) -> None:
        """The same call, which also fills `exec_info`."""
        start_call(exec_info)
        start_run(exec_info)
        inferred = None if may_be_among(arguments) else runner.replay(arguments, origin, domain)
        if not inferred:
            inferred = check_and_run(
                self._defined, runner, arguments, origin, domain, reorder=True, validate=validate
            )
        shared = shared_origin(origin)
        origins = {} if shared is None else {"_all_": shared}
        end_run(exec_info, origins | inferred.origins, inferred.domain)
        end_call(exec_info, type(self).__name__)

    def run(
        self, /, _domain_: Any, _origin_: Any, exec_info: dict[str, Any] | None = None, **arguments: Any
    ) -> None:
        """A call without inference: `_origin_` has a tuple for each field, and scalars are converted."""
        if exec_info is not None:
            start_run(exec_info)
        runner = self._run_runner
        may_read_scratch = records and may_be_among(arguments)
        if may_read_scratch or not runner.replay(arguments, _origin_, _domain_):
            _require_explicit(self._defined.interface, _origin_, _domain_)
            check_and_run(self._defined, runner, arguments, _origin_, _domain_, reorder=False, validate=False)
        if exec_info is not None:
            end_run(exec_info, _origin_, _domain_)

    def clean_call_args_cache(self) -> None:
        """Forgets the calls so far, so that the next is checked in full."""
        for runner in (self._call_runner, self._run_runner, self._unvalidated_runner):
            runner.forget()

    def freeze(self, *, origin: Mapping[str, Any], domain: Any) -> "FrozenStencil":
        """The stencil, specialised on an origin for each field and a domain."""
        return FrozenStencil(self, origin, domain)

    @functools.cached_property
    def tangent(self) -> "DerivedStencil":
        """The stencil that also updates a tangent, `d_q`, after each float field `q` along I and J."""
        return DerivedStencil(self, None, is_adjoint=False)

    @functools.cached_property
    def adjoint(self) -> "DerivedStencil":
        """The transpose of `tangent`, with the same parameters. It changes only the shadows."""
        return DerivedStencil(self, None, is_adjoint=True)

    def tangent_for(self, *names: str) -> "DerivedStencil":
        """As `tangent`, with shadows of the outputs and of just these inputs, which may be scalars."""
        return DerivedStencil(self, names, is_adjoint=False)

    def adjoint_for(self, *names: str) -> "DerivedStencil":
        """The transpose of `tangent_for`."""
        return DerivedStencil(self, names, is_adjoint=True)

    def tune(
        self,
        /,
        *args: Any,
        domain: Any = None,
        origin: Any = None,
        budget_s: float = DEFAULT_BUDGET,
        seed: int = 0,
        **arguments: Any,
    ) -> Tuning:
        """Searches for a faster schedule for calls like this one, and keeps it. No array is changed."""
        stencil = self._defined
        deadline = deadline_after(budget_s, seed)
        stencil.add_positional(args, arguments)
        if is_on_grid(stencil, arguments):
            return tune_on_grid(stencil, arguments, origin, domain, deadline, seed)
        call = stencil.check(arguments, origin, domain, reorder=True, validate=True)
        return tune_call(stencil, call, None, deadline, seed)

    def __repr__(self) -> str:
        return f"<stencil {self._defined.heading} on {self.backend}>"

    def __reduce__(self) -> Any:
        if self._reduced is None:
            hint = "Load the bundle in each process."
            raise ArgumentTypeError("a stencil from a bundle cannot be pickled", hint=hint)
        return self._reduced()

    def __copy__(self) -> "StencilObject":
        return self


class DerivedStencil(StencilObject):
    """The tangent or the adjoint of a stencil. Its domain is the original's, and `growth` round that."""

    _has_own_class = False

    def __init__(self, original: StencilObject, names: Sequence[str] | None, is_adjoint: bool) -> None:
        from stencilgen.api.derived_stencils import derive

        self._original, self._derived_with = original, (names, is_adjoint)
        self._derivation: Derivation = derive(original._defined, names, is_adjoint)
        self._gt_id_ = self._derivation.defined.fingerprint
        self.growth = Boundary((-low, high) for low, high in self._derivation.grown.margins)
        super().__init__(self._derivation.defined, None, original.source, original.constants)

    def __reduce__(self) -> Any:
        return DerivedStencil, (self._original, *self._derived_with)

    def freeze_like(self, *, origin: Mapping[str, Any], domain: Any) -> "FrozenStencil":
        """Freezes it for the original's call with these origins and domain. Shadows lie as their fields."""
        interface = self._original._defined.interface
        sizes = check_domain(domain, interface.axes, may_be_empty=False)
        origins, domain = self._derivation.placement(_frozen_origins(interface, origin), sizes)
        return self.freeze(origin=origins, domain=domain)


class FrozenStencil(_CallableStencil):
    """A stencil with its origins and domain fixed. It is called with keywords only."""

    def __init__(self, stencil_object: StencilObject, origin: Mapping[str, Any], domain: Any) -> None:
        self.stencil_object = stencil_object
        self._defined = stencil_object._defined
        self._signature = stencil_object._signature
        interface = self._defined.interface

        self.domain: Domain = check_domain(domain, interface.axes, may_be_empty=True)
        self.origin = _frozen_origins(interface, origin)
        if all(self.domain):
            check_levels(interface, self.domain, validate=False)

        # Calls use these two, which users cannot change.
        self._origins = {
            name: field_origin(field, self.origin[name]) for name, field in interface.fields.items()
        }
        self._domain = self.domain
        self._placement = graphs.Placement(self._origins, self._domain)
        self._runner = self._defined.runner(self._placement)

    def __call__(self, /, *, exec_info: dict[str, Any] | None = None, **arguments: Any) -> None:
        if exec_info is not None:
            start_call(exec_info)
            start_run(exec_info)
        may_read_scratch = records and may_be_among(arguments)
        if may_read_scratch or not self._runner.replay(arguments, self._origins, self._domain):
            call = arguments, self._origins, self._domain
            check_and_run(
                self._defined, self._runner, *call, reorder=True, validate=False, placement=self._placement
            )
        if exec_info is not None:
            end_run(exec_info, dict(self.origin), self._domain)
            end_call(exec_info, type(self.stencil_object).__name__)

    def tune(self, /, *, budget_s: float = DEFAULT_BUDGET, seed: int = 0, **arguments: Any) -> Tuning:
        """Searches for a faster schedule, as the stencil's own `tune` does."""
        stencil = self._defined
        deadline = deadline_after(budget_s, seed)
        if is_on_grid(stencil, arguments):
            return tune_on_grid(stencil, arguments, self._origins, self._domain, deadline, seed)
        call = stencil.check(arguments, self._origins, self._domain, reorder=True, validate=False)
        return tune_call(stencil, call, self._placement, deadline, seed)

    @functools.cached_property
    def tangent(self) -> "FrozenStencil":
        """The stencil's tangent, frozen for the same call."""
        return self.stencil_object.tangent.freeze_like(origin=self.origin, domain=self.domain)

    @functools.cached_property
    def adjoint(self) -> "FrozenStencil":
        """The stencil's adjoint, frozen for the same call."""
        return self.stencil_object.adjoint.freeze_like(origin=self.origin, domain=self.domain)

    def __repr__(self) -> str:
        return f"<{repr(self.stencil_object)[1:-1]}, frozen on {self.domain}>"

    def __reduce__(self) -> Any:
        origin = {
            name: full_origin(field, self._origins[name])
            for name, field in self._defined.interface.fields.items()
        }
        return type(self), (self.stencil_object, origin, self._domain)


def _require_explicit(interface: Interface, origin: Any, domain: Any) -> None:
    """Refuses a call of `run` that leaves an origin or the domain to be inferred."""
    if domain is None or explicit_origins(interface, origin) is None:
        raise ArgumentError(
            f"`run` needs `_domain_`, and an entry in `_origin_` for each of {', '.join(interface.fields)}",
            hint="Call the stencil itself to have them inferred.",
        )


def _frozen_origins(interface: Interface, origin: Any) -> dict[str, tuple[int, ...]]:
    """The origins that `freeze` was given, checked. Each field that is used needs one."""
    origins = {}
    for name, info in interface.field_info.items():
        entry = origin.get(name) if isinstance(origin, Mapping) else None
        if entry is not None:
            origins[name] = origin_entries(name, entry)
        if name in interface.fields and (entry is None or len(origins[name]) != info.ndim):
            raise ArgumentError(
                f"'{name}' origin {entry} is not a {info.ndim}-dimensional integer tuple",
                hint="`freeze` takes a dict that gives each field an entry for each of its dimensions.",
            )
    return origins
