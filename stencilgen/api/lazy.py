"""Stencils whose definition waits until they are used."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stencilgen.api.definition import define, signature_of
from stencilgen.api.orchestration import Orchestrable
from stencilgen.api.stencil import StencilObject
from stencilgen.building.stencils import StencilHandle
from stencilgen.compiler.options import Options
from stencilgen.explain.explainable import Explainable
from stencilgen.runtime.backends import Backend

if TYPE_CHECKING:
    from dace import SDFG


@dataclass(frozen=True)
class DeferredDefinition:
    """The arguments of `define`, kept for later. Users see it as a lazy stencil's `builder`."""

    definition: Any
    backend: Backend
    options: Options

    @property
    def externals(self) -> Mapping[str, Any]:
        return self.options.externals


class LazyStencil(StencilHandle, Orchestrable, Explainable):
    """A stencil that is defined at its first use, and then has that stencil's attributes."""

    def __init__(self, builder: DeferredDefinition) -> None:
        self.builder = builder
        self.backend = builder.backend
        self._signature = signature_of(builder.definition)

    @functools.cached_property
    def implementation(self) -> StencilObject:
        return define(self.builder.definition, self.builder.backend, self.builder.options)

    def check_syntax(self) -> None:
        """Raises what the definition would raise. Nothing is compiled."""
        _ = self.implementation

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        self.implementation(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("builder", "implementation"):
            raise AttributeError(name)
        return getattr(self.implementation, name)

    def __reduce__(self) -> Any:
        """Defines it, since only a defined stencil can do without its source."""
        return _already_defined, (self.implementation,)

    def __copy__(self) -> "LazyStencil":
        return self

    def __deepcopy__(self, memo: Any) -> "LazyStencil":
        return self

    def _frozen_for_dace(self, arguments: Mapping[str, Any], origin: Any, domain: Any) -> "SDFG":
        return self.implementation._frozen_for_dace(arguments, origin, domain)


def _already_defined(stencil: StencilObject) -> LazyStencil:
    defined, lazy = stencil._defined, object.__new__(LazyStencil)
    lazy.builder = DeferredDefinition(stencil.definition_func, defined.backend, defined.options)
    lazy.backend, lazy._signature, lazy.implementation = defined.backend, defined.signature, stencil
    return lazy
