"""Makes the tangent and the adjoint of a defined stencil, for `StencilObject` to hand out."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.building.runners import runner_factory
from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler import pipeline
from stencilgen.compiler.passes.lifting import lifted
from stencilgen.derivatives.stencils.adjoint import Request, adjoint_of
from stencilgen.derivatives.stencils.frame import NO_MARGINS, GrownDomain
from stencilgen.derivatives.stencils.shadows import shadow_names
from stencilgen.derivatives.stencils.tangent import tangent_of
from stencilgen.errors import ArgumentError, ArgumentTypeError, DerivativeError, shown
from stencilgen.ir.nodes import Domain, Field, I, J, Scalar, Stencil
from stencilgen.runtime.checks.interface import Interface


class Derivation(NamedTuple):
    """A derived stencil. `shadows` has each one's name by its parameter's."""

    defined: DefinedStencil
    shadows: Mapping[str, str]
    grown: GrownDomain

    def placement(
        self, origins: Mapping[str, tuple[int, ...]], domain: Domain
    ) -> tuple[dict[str, tuple[int, ...]], Domain]:
        """The origins and the domain that stand for those of a call of the original."""
        fields = self.defined.interface.stencil.arguments()
        starts = {name: dict(zip(fields[name].axes, at, strict=False)) for name, at in origins.items()}
        starts = {
            name: dict(zip(at, self.grown.origin(at, at.values()), strict=True))
            for name, at in starts.items()
        }
        starts |= {shadow: starts.get(name, {}) for name, shadow in self.shadows.items()}
        moved = {}
        for name, field in self.defined.interface.fields.items():
            moved[name] = (*(starts[name].get(axis, 0) for axis in field.axes), *(0 for _ in field.data_dims))
        return moved, self.grown.size(domain)


def derive(original: DefinedStencil, names: Sequence[str] | None, is_adjoint: bool) -> Derivation:
    """The derivative with respect to the named parameters, or else to all float fields along I and J."""
    if not original.has_source:
        hint = "Put the derivative of the stencil that it was built from into the bundle."
        raise ArgumentError("a stencil from a bundle has no source, and so no derivative", hint=hint)
    interface, absent = original.interface, original.interface.absent_axes
    stencil = lifted(interface.stencil, absent) if absent else interface.stencil
    outputs = frozenset(name for name in interface.outputs if interface.fields[name].dtype.is_float)
    chosen = outputs | frozenset(_usual(interface) if names is None else _checked(original, names))
    if is_adjoint:
        adjoint = adjoint_of(stencil, Request(outputs, chosen))
        derived, grown = adjoint.stencil, adjoint.grown
    else:
        derived, grown = tangent_of(stencil, chosen), GrownDomain(NO_MARGINS)
    derived = replace(derived, parameters=tuple(_without_axes(each, absent) for each in derived.parameters))
    shadows = shadow_names(stencil, chosen)
    return Derivation(_defined(original, derived, shadows), shadows, grown)


def _usual(interface: Interface) -> Iterator[str]:
    for name, field in interface.stencil.arguments().items():
        if field.dtype.is_float and field.axes and {I, J} <= {*field.axes, *interface.absent_axes}:
            yield name


def _without_axes(parameter: Field | Scalar, absent: Sequence[int]) -> Field | Scalar:
    """A parameter of a 2D or a 1D stencil, which was derived as a three-dimensional one."""
    if not isinstance(parameter, Field) or not parameter.axes:
        return parameter
    if not (axes := tuple(axis for axis in parameter.axes if axis not in absent)):
        message = f"a stencil along K alone has no field to hold `{parameter.name}`"
        raise DerivativeError(message, parameter.span, "Use `stencilgen.vjp` on a function that calls it.")
    return replace(parameter, axes=axes)


def _checked(original: DefinedStencil, names: Iterable[str]) -> Iterator[str]:
    stencil = original.interface.stencil
    parameters = {parameter.name: parameter for parameter in stencil.parameters}
    for name in names:
        if not isinstance(name, str) or name not in parameters:
            message = f"{original.heading} has no parameter {shown(name)}"
            raise ArgumentError(message, stencil.span, "Give the names of its parameters.")
        if not (parameter := parameters[name]).dtype.is_float:
            kind = "a field of " if isinstance(parameter, Field) else "of type "
            message = f"`{name}` is {kind}{parameter.dtype}, and only floats have derivatives"
            raise ArgumentTypeError(
                message, parameter.span or stencil.span, "Leave it out, or make it a float."
            )
        yield name


def _defined(original: DefinedStencil, stencil: Stencil, shadows: Mapping[str, str]) -> DefinedStencil:
    """A derived stencil, with the original's backend and options. It neither prints nor looks for NaNs."""
    parameters = []
    for name, parameter in original.signature.parameters.items():
        parameters.append(parameter)
        if name in shadows:
            default = parameter.empty if parameter.default is parameter.empty else None
            parameters.append(inspect.Parameter(shadows[name], parameter.kind, default=default))
    options = replace(original.options, name=stencil.name, check=False, build_info=None)
    interface, backend = Interface(stencil, original.interface.reduces), original.backend
    fingerprint = pipeline.fingerprint(stencil, backend.name, options.module, options.strict)
    factory = runner_factory(interface, backend, options)
    return DefinedStencil(inspect.Signature(parameters), interface, backend, options, factory, fingerprint)
