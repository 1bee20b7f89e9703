"""What the CPU's and the GPU's runners share: the choice of a variant, and the symbols' values."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.schedule.layout import Layout, element_strides, find_layout
from stencilgen.compiler.schedule.lowered import ValidDomains
from stencilgen.ir.nodes import Domain
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.known_calls import Launcher
from stencilgen.runtime.runners.base import Runner


class LoadedKernel(Protocol):
    in_place: frozenset[tuple[str, str]]
    valid_domains: ValidDomains


Variant = TypeVar("Variant", bound=LoadedKernel)


class CompiledRunner(Runner, Generic[Variant]):
    """Runs calls on compiled kernels. A variant is the kernel for one layout of the arrays.

    `variant_for` gives the one for a layout and a domain. It is `Variants.find`, from `building/`.
    """

    needs_alignment = True

    def __init__(
        self, interface: Interface, order: tuple[int, ...], variant_for: Callable[[Layout, Domain], Variant]
    ) -> None:
        super().__init__(interface)
        self._order = order
        self._variant_for = variant_for
        self.names = symbols.graph_names(interface.stencil)

    def layout(self, call: CheckedCall) -> Layout:
        arrays = {f.field: (f.array.shape, element_strides(f.array)) for f in call.fields.values()}
        return find_layout(arrays, self._order)

    def _bind(self, call: CheckedCall) -> tuple[Launcher, frozenset[tuple[str, str]]]:
        variant = self._variant_for(self.layout(call), call.domain)
        sizes = dict(zip(symbols.DOMAIN, call.domain, strict=True))
        for name, located in call.fields.items():
            array, strides = located.array, element_strides(located.array)
            sizes |= symbols.values(
                self.names[name], located.field, size=array.shape, stride=strides, origin=located.origin
            )
        return self._launch_of(variant, sizes, call.domain), variant.in_place

    def _launch_of(self, variant: Variant, sizes: dict[str, int], domain: Domain) -> Launcher:
        """`sizes` has the values of the graph's symbols."""
        raise NotImplementedError
