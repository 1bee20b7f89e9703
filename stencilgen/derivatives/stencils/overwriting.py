"""Finds the loads that an adjoint cannot simply repeat, because a later store replaces what they found."""

import itertools
from collections.abc import Sequence

from stencilgen.compiler.analysis.ranges import may_meet, shifted
from stencilgen.derivatives.stencils.assignments import Fetch, Instruction, Store, instructions
from stencilgen.ir.nodes import Access, Block, K, Stencil

Bodies = Sequence[Sequence[Instruction]]
"""The instructions of each of a stencil's blocks."""


def overwritten_loads(number: int, stencil: Stencil, bodies: Bodies) -> set[str]:
    """The values that one block loads from elements that may be stored to afterwards."""
    block, own = stencil.blocks[number], list(instructions(bodies[number]))
    stores: dict[str, list[tuple[Block, Access, int | None]]] = {}
    for later, body in zip(stencil.blocks[number + 1 :], bodies[number + 1 :], strict=True):
        for store in (each for each in body if isinstance(each, Store)):
            stores.setdefault(store.target.name, []).append((later, store.target, None))
    for place, each in enumerate(own):
        if isinstance(each, Store):
            stores.setdefault(each.target.name, []).append((block, each.target, place))

    fields, lost = stencil.fields(), set()
    for place, load in enumerate(own):
        if not isinstance(load, Fetch) or load.asks:
            continue
        for other, target, store_place in stores.get(load.source.name, ()):
            if K in fields[target.name].axes and load.source.level is None and target.level is None:
                if not _may_meet((block, load.source), (other, target), stencil.min_levels):
                    continue
                # By so many levels of the sweep the store follows the load.
                lag = (load.source.offset[K] - target.offset[K]) * block.order
                if store_place is not None and (
                    lag < 0 or (_is_level(load.source, target) and store_place < place)
                ):
                    continue
            lost.add(load.value.name)
    return lost


def stores_never_meet(name: str, stencil: Stencil, bodies: Bodies) -> bool:
    """Whether each element of a field is stored to at most once."""
    stores = [
        (block, each.target)
        for block, body in zip(stencil.blocks, bodies, strict=True)
        for each in body
        if isinstance(each, Store) and each.target.name == name
    ]
    if K not in stencil.fields()[name].axes or any(target.level is not None for _, target in stores):
        return False
    return not any(_may_meet(*pair, stencil.min_levels) for pair in itertools.combinations(stores, 2))


def _is_level(first: Access, second: Access) -> bool:
    return first.offset[K] == second.offset[K]


def _may_meet(first: tuple[Block, Access], second: tuple[Block, Access], min_levels: int) -> bool:
    """Whether two accesses at constant levels, each on all levels of its block, may be to one element."""
    accesses = first[1], second[1]
    if all(each.is_static for each in accesses) and accesses[0].index != accesses[1].index:
        return False
    return may_meet((shifted(block.interval, each.offset[K]) for block, each in (first, second)), min_levels)
