"""Has DaCe build and run a stencil's pure expansion, in place of the stencil's own kernel."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any
from unittest import mock

from stencilgen import StencilObject
from stencilgen.compiler.codegen import symbols
from tests.random_stencils.case import Call, Case, Domain

OPTIMISERS = ("none", "simplify", "auto_optimize")


@contextlib.contextmanager
def pure_settings() -> Iterator[None]:
    import dace

    from stencilgen import sdfg

    with (
        tempfile.TemporaryDirectory(prefix="random_graph_") as folder,
        dace.config.set_temporary("default_build_folder", value=folder),
        dace.config.set_temporary("compiler", "allow_view_arguments", value=True),
        mock.patch.object(sdfg, "default_implementation", "pure"),  # `change_default` outlives an exception
    ):
        yield


class PureGraph:
    """Stands in for a stencil in calls of `run`. The seed decides its `form`, which is one of these:

    open      `to_sdfg()`, in which all sizes and strides are symbols
    frozen    the same with the origins and the domain as numbers
    embedded  what a `@dace.program` gets, with no symbol at all
    """

    def __init__(self, stencil: StencilObject, optimiser: str, case: Case) -> None:
        self.stencil, self.backend, self.field_info = stencil, stencil.backend, stencil.field_info
        self.random = Random(f"graph {case.seed}")
        forms = ["open", "frozen", "embedded", "embedded"]
        has_negative_strides = case.layout in ("reversed", "mixed")  # DaCe takes those only as symbols
        self.form = self.random.choice(forms[:2] if has_negative_strides else forms)
        any_optimiser = self.random.choice(OPTIMISERS)
        self.optimiser = any_optimiser if optimiser == "any" else optimiser
        self.names = symbols.graph_names(stencil._defined.interface.stencil)
        self.compiled: Any = None

    def choose(self, calls: list[Call]) -> list[Call]:
        """The calls that one build serves. Only an embedded graph knows which arguments are one array."""
        is_embedded = self.form == "embedded"
        calls = [replace(call, way="run", aliased=call.aliased and is_embedded) for call in calls]
        if self.form == "open":
            nodes = [
                node for node, _ in self.stencil.to_sdfg().all_nodes_recursive() if hasattr(node, "kernel")
            ]
            return [call for call in calls if all(_takes(node, call.domain) for node in nodes)]
        deep = [call for call in calls if call.domain[2] >= self.stencil.domain_info.min_sequential_axis_size]
        return self.random.sample(deep, min(len(deep), 1))

    def build(self, domain: Any, origins: Any, arguments: dict[str, Any]) -> Any:
        """The expanded and optimised graph."""
        import dace
        from dace.transformation.auto.auto_optimize import auto_optimize

        if self.form == "embedded":
            sdfg = self.stencil.__sdfg__(origin=origins, domain=domain, **arguments)
        elif self.form == "frozen":
            sdfg = self.stencil.freeze(origin=origins, domain=domain).to_sdfg()
        else:
            sdfg = self.stencil.to_sdfg()
        sdfg.expand_library_nodes(recursive=False)
        if self.optimiser == "simplify":
            sdfg.simplify()
        elif self.optimiser == "auto_optimize":
            auto_optimize(sdfg, dace.DeviceType.GPU if "gpu" in self.backend else dace.DeviceType.CPU)
        return sdfg

    def run(self, domain: Any, origins: Any, /, **arguments: Any) -> None:
        with pure_settings():
            self.compiled = self.compiled or self.build(domain, origins, arguments).compile()
            values = dict(zip(symbols.DOMAIN, domain, strict=True))
            values |= {self.names[name]: value for name, value in arguments.items()}
            for name, field in self.stencil._defined.interface.fields.items():
                array = arguments[name]
                strides = [stride // array.itemsize for stride in array.strides]
                values |= symbols.values(
                    self.names[name], field, size=array.shape, stride=strides, origin=origins[name]
                )
            if self.optimiser == "auto_optimize":  # which sizes each transient only once
                self.compiled.finalize()
            wanted = self.compiled.sdfg.arglist()
            self.compiled(
                **{name: values[name] if name in values else _unused(each) for name, each in wanted.items()}
            )


def _takes(node: Any, domain: Domain) -> bool:
    """An open graph refuses a small domain."""
    return all(size >= least for size, least in zip(domain, node.smallest, strict=True))


def _unused(descriptor: Any) -> Any:
    """What to pass for a field that the stencil never touches, or for one of its sizes."""
    import dace

    return 1 if isinstance(descriptor, dace.data.Scalar) else None
