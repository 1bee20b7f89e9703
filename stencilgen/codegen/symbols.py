"""The names of a graph's arrays and symbols. The runtime needs them too, so this does not import DaCe."""

from stencilgen.codegen.names import Names
from stencilgen.ir.nodes import Field, Stencil

DOMAIN = ("__domain_I", "__domain_J", "__domain_K")
THREADS = "__threads"


def graph_names(stencil: Stencil) -> Names:
    """Parameters keep their names wherever C++ allows."""
    names = Names()
    for parameter in sorted(stencil.parameters, key=lambda p: Names().fresh(p.name) != p.name):
        names.of(parameter.name, parameter.name)
    return names


def dimensions(field: Field) -> list[str]:
    return ["IJK"[axis] for axis in field.axes] + [str(n) for n in range(len(field.data_dims))]


def symbol(array: str, quantity: str, dimension: str) -> str:
    """`quantity` is "size", "stride" (in elements) or "origin"."""
    return f"__{array}_{quantity}_{dimension}"
