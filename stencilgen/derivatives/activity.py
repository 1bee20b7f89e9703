"""Activity analysis: finds the values that depend on what is varied, and reach what is measured."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from stencilgen.derivatives.rules import differentiable_operands
from stencilgen.ir.nodes import Access, Assign, Call, Expr, Scalar, Stmt
from stencilgen.ir.traversal import statements

_Name = TypeVar("_Name", bound=Hashable)


def reachable(edges: Mapping[_Name, Iterable[_Name]], starts: Iterable[_Name]) -> set[_Name]:
    """The starts, and all that the edges lead to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def varied_by(flows: Mapping[_Name, Iterable[_Name]], sources: Iterable[_Name]) -> set[_Name]:
    """All that a change of the sources reaches. `flows` has for each name those that it is computed from."""
    users: dict[_Name, list[_Name]] = {}
    for target, origins in flows.items():
        for origin in origins:
            users.setdefault(origin, []).append(target)
    return reachable(users, sources)


def active(
    flows: Mapping[_Name, Iterable[_Name]], sources: Iterable[_Name], sinks: Iterable[_Name]
) -> set[_Name]:
    """All that lies on a path from a source to a sink."""
    return varied_by(flows, sources) & reachable(flows, sinks)


def differentiable_leaves(expr: Expr) -> Iterator[Access | Scalar]:
    """The fields and scalars whose change would change the value of an expression."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if isinstance(node, Call):
            pending += (node.args[place] for place in differentiable_operands(node))
        elif isinstance(node, Access | Scalar) and node.dtype.is_float:
            yield node


def flows_in(body: Iterable[Stmt]) -> dict[str, set[str]]:
    """For each name that the statements assign, the names that its values are computed from."""
    flows: dict[str, set[str]] = {}
    for stmt in statements(body):
        if isinstance(stmt, Assign):
            origins = (leaf.name for leaf in differentiable_leaves(stmt.value))
            flows.setdefault(stmt.target.name, set()).update(origins)
    return flows
