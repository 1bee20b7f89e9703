from collections.abc import Mapping, Sequence

from stencilgen.ir.nodes import Assign, Literal, Range, Region, RegionBox, Stencil, Stmt
from stencilgen.ir.traversal import fields_used, has_regions, peel_regions, reads, with_bodies


def trim_fills(stencil: Stencil) -> Stencil:
    """Gives a temporary its constant only round the region that then overwrites it.

    t = 0; region: t = a  ->  the four sides of the region: t = 0; region: t = a

    On a CPU the fill is a pass over each row. An adjoint pads all that it gathers in this way.
    """
    if not has_regions(stencil):
        return stencil
    temporaries = {each.name for each in stencil.temporaries}

    def trimmed(body: Sequence[Stmt]) -> list[Stmt]:
        result, next_use = list[Stmt](), dict[str, Stmt]()
        for stmt in reversed(body):
            is_own = isinstance(stmt, Assign) and stmt.target.name in temporaries
            box = _overwritten(stmt, next_use) if is_own else None
            result += [Region(side, (stmt,)) for side in _sides(box)] if box else [stmt]
            next_use |= dict.fromkeys(fields_used([stmt]), stmt)
        return result[::-1]

    return with_bodies(stencil, [trimmed(block.body) for block in stencil.blocks])


def _overwritten(fill: Stmt, next_use: Mapping[str, Stmt]) -> RegionBox | None:
    """If this is a fill, the region in which its target is next set, if that grows with the domain."""
    if not (isinstance(fill, Assign) and isinstance(fill.value, Literal) and fill.target.is_plain):
        return None
    boxes, use = peel_regions(next_use.get(name := fill.target.name, fill))
    if not (len(boxes) == 1 and isinstance(use, Assign) and use.target == fill.target):
        return None
    is_wide = all(x.start and x.stop and x.stop.from_end and not x.start.from_end for x in boxes[0])
    return boxes[0] if is_wide and all(each.name != name for each in reads(use.value)) else None


def _sides(box: RegionBox) -> list[RegionBox]:
    i, j = box
    whole_rows = [(Range(None, i.start), Range()), (Range(i.stop, None), Range())]
    return [*whole_rows, (i, Range(None, j.start)), (i, Range(j.stop, None))]
