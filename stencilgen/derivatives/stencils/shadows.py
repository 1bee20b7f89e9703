"""The parameters of a derived stencil: each of the original's, and after it its shadow, if it has one."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from stencilgen.ir.nodes import Field, Scalar, Stencil

Parameter = Field | Scalar


def shadow_names(stencil: Stencil, chosen: Collection[str]) -> dict[str, str]:
    """`d_q` for `q`, or `dd_q` if that name is taken."""
    taken = {each.name for each in (*stencil.parameters, *stencil.temporaries)}
    names = {}
    for name in (each.name for each in stencil.parameters if each.name in chosen):
        shadow = f"d_{name}"
        while shadow in taken:
            shadow = f"d{shadow}"
        taken.add(shadow)
        names[name] = shadow
    return names


def with_shadows(parameters: Iterable[Parameter], shadows: Mapping[str, Parameter]) -> Iterator[Parameter]:
    for parameter in parameters:
        yield parameter
        if parameter.name in shadows:
            yield replace(shadows[parameter.name], span=parameter.span)
