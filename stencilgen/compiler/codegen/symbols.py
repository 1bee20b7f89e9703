"""The names of a graph's arrays and symbols. The runtime needs them too, so this does not import DaCe."""

from collections.abc import Sequence

from stencilgen.compiler.codegen.names import Names, identifier
from stencilgen.ir.nodes import Field, Stencil

DOMAIN = ("__domain_I", "__domain_J", "__domain_K")
THREADS = "__threads"
MAILBOX = "__mailbox"
"""The address of the word to which a kernel reports a fault."""
WORDS = "__words"
"""The address from which a GPU's kernel takes its arguments, or 0 if they are its parameters."""
WINDOW = ("__own_thread", *(f"__{end}_{axis}" for axis in "IJK" for end in ("start", "stop")))
"""The thread that runs a windowed kernel, and its box of the domain."""


def _name_parameters(parameters: Sequence[str]) -> Names:
    """Parameters keep their names wherever C++ allows."""
    names = Names()
    for name in sorted(parameters, key=lambda name: identifier(name) != name):
        names.of(name, name)
    return names


def graph_names(stencil: Stencil) -> Names:
    return _name_parameters([parameter.name for parameter in stencil.parameters])


def parameter_names(parameters: Sequence[str]) -> dict[str, str]:
    names = _name_parameters(parameters)
    return {name: names[name] for name in parameters}


def dimensions(field: Field) -> list[str]:
    return ["IJK"[axis] for axis in field.axes] + [str(n) for n in range(len(field.data_dims))]


def symbol(array: str, quantity: str, dimension: str) -> str:
    """`quantity` is "size", "stride" (in elements) or "origin"."""
    return f"__{array}_{quantity}_{dimension}"


def values(array: str, field: Field, **quantities: Sequence[int]) -> dict[str, int]:
    """The symbols of one array, from its sizes, strides or origin."""
    return {
        symbol(array, quantity, dimension): number
        for quantity, numbers in quantities.items()
        for dimension, number in zip(dimensions(field), numbers, strict=False)
    }
