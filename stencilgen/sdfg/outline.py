"""A graph as indented text."""

from collections.abc import Iterator
from typing import Any

import dace
from dace.sdfg.utils import dfs_topological_sort


def outline(sdfg: dace.SDFG, indent: str = "") -> Iterator[str]:
    """Its data, and the maps and tasklets of each state, with their memlets."""
    yield f"{indent}sdfg {sdfg.name}"
    for name, data in sdfg.arrays.items():
        shape = f"[{', '.join(map(str, data.shape))}]" if isinstance(data, dace.data.Array) else ""
        kind = f", transient, {data.lifetime.name}, {data.storage.name}" if data.transient else ""
        yield f"{indent}  {name}: {data.dtype.to_string()}{shape}{kind}"
    for state in sdfg.states():
        yield from [f"{indent}  state {state.label}"] if state.nodes() else []
        yield from _scope(state, None, indent + "    ")


def _scope(state: dace.SDFGState, entry: Any, indent: str) -> Iterator[str]:
    for node in (node for node in dfs_topological_sort(state) if state.entry_node(node) is entry):
        if isinstance(node, dace.nodes.MapEntry):
            ranges = zip(node.map.params, node.map.range.string_list(), strict=True)
            indices = ", ".join(f"{name}={each}" for name, each in ranges)
            yield f"{indent}map {indices}, {node.map.schedule.name}"
            yield from _scope(state, node, indent + "  ")
        elif isinstance(node, dace.nodes.NestedSDFG):
            yield from outline(node.sdfg, indent)
        elif isinstance(node, dace.nodes.CodeNode):
            yield f"{indent}tasklet {node.label}"
            for word, edges in (("reads", state.in_edges(node)), ("writes", state.out_edges(node))):
                yield from (f"{indent}  {word} {edge.data}" for edge in edges if not edge.data.is_empty())
