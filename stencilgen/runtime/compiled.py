"""What the CPU's and the GPU's runners share: the choice of a variant, staging, and the symbols' values."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from stencilgen.analysis.footprint import Domain
from stencilgen.codegen import symbols
from stencilgen.runtime.arguments import CheckedCall
from stencilgen.runtime.arrays import is_aligned
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.layout import Layout, element_strides, find_layout
from stencilgen.runtime.overlap import are_same_points, window_slices
from stencilgen.runtime.runner import Runner, with_copies


class Built(Protocol):
    in_place: frozenset[tuple[str, str]]


Variant = TypeVar("Variant", bound=Built)


class CompiledRunner(Runner, Generic[Variant]):
    """`variant_for` builds, or finds, the code for a layout that is valid on a domain."""

    def __init__(
        self, interface: Interface, order: tuple[int, ...], variant_for: Callable[[Layout, Domain], Variant]
    ) -> None:
        super().__init__(interface)
        self._order = order
        self._variant_for = variant_for
        self.names = symbols.graph_names(interface.stencil)

    def prepare(self, call: CheckedCall) -> tuple[CheckedCall, Variant, set[str]]:
        """Copies the arrays that compiled code cannot work on as they are. Returns their names too."""
        shared = self.shared_inputs(call)
        staged = {name for name, located in call.fields.items() if not is_aligned(located.array)}
        while True:
            copied = with_copies(call, staged)
            variant = self._variant_for(self.layout(copied), call.domain)
            unsafe = {
                source
                for source, target in shared
                if (source, target) not in variant.in_place
                or not are_same_points(call.fields[source], call.fields[target])
            }
            if unsafe <= staged:
                return copied, variant, staged
            staged |= unsafe

    def layout(self, call: CheckedCall) -> Layout:
        arrays = {f.field: (f.array.shape, element_strides(f.array)) for f in call.fields.values()}
        return find_layout(arrays, self._order)

    def write_back(self, call: CheckedCall, copied: CheckedCall, staged: set[str]) -> None:
        footprint = self.interface.footprint(call.domain)
        for name in staged & footprint.writes.keys():
            part = window_slices(call.fields[name], footprint.writes[name], footprint)
            call.fields[name].array[part] = copied.fields[name].array[part]

    def symbol_values(self, call: CheckedCall) -> dict[str, int]:
        values = dict(zip(symbols.DOMAIN, call.domain, strict=True))
        for name, located in call.fields.items():
            array, strides = located.array, element_strides(located.array)
            values |= symbols.values(
                self.names[name], located.field, size=array.shape, stride=strides, origin=located.origin
            )
        return values
