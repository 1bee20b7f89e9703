"""PARALLEL intervals that assign to fields without levels, in a stencil whose other fields have them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.errors import GTScriptSyntaxError
from stencilgen.ir.nodes import Access, Block, Bound, Field, K, Level, Order, Range, source_name
from stencilgen.ir.traversal import expressions, uses, written


def once_for_a_column(
    block: Block, earlier: Sequence[Block], arguments: Mapping[str, Field], temporaries: Mapping[str, Field]
) -> Block:
    """Makes such a block a sweep over one level. Any other stays as it is.

    parallel [0:end]: area = dx * dy  ->  forward [0:1]: area = dx * dy
    """
    if block.order is not Order.PARALLEL:
        return block
    fields = {**arguments, **temporaries}
    targets = [use.access for use in uses(block.body) if use.is_write]
    flat = [target for target in targets if K not in fields[target.name].axes]
    if not flat:
        return block
    if is_thin(block.interval, 1):
        return replace(block, order=Order.FORWARD)

    older = arguments.keys() | written(stmt for each in earlier for stmt in each.body)

    def differs_by_level(node: object) -> bool:
        if isinstance(node, Access):
            return node.is_vertical or (node.name in older and K in fields[node.name].axes)
        return isinstance(node, Level) and node.axis == K

    if block.limits != (None, None) or any(map(differs_by_level, (*targets, *expressions(block.body)))):
        name, axes = source_name(flat[0].name), "".join("IJ"[axis] for axis in fields[flat[0].name].axes)
        message = f"Cannot assign to the {axes} field `{name}` in a PARALLEL computation"
        hint = "Its levels would race. Use FORWARD or BACKWARD, or an interval in which nothing has levels."
        raise GTScriptSyntaxError(message, flat[0].span, hint)
    start = block.interval.start
    assert start
    return replace(block, order=Order.FORWARD, interval=Range(start, Bound(start.offset + 1, start.from_end)))
