"""new[...] = u; swap old, new  ->  old[...] = u

`old = u.copy()` at the end of a trip gives this form, in which `old` could not be renamed.
"""

import collections
from collections.abc import Sequence
from dataclasses import replace

from stencilgen.ir import views
from stencilgen.ir.launches import slots_used
from stencilgen.ir.program import Control, Copy, ProgramIR, Role, Step, Swap, map_bodies, steps, swapped_slots


def without_idle_swaps(program: ProgramIR) -> ProgramIR:
    buffers, circles = program.buffers, swapped_slots(program.body)
    uses = collections.Counter(slot for step in steps(program.body) for slot in slots_used(step))

    def partner(step: Step) -> int | None:
        """The one other local slot with which a copy's whole target is swapped, if nothing reads that."""
        if not isinstance(step, Copy) or uses[new := step.target.slot] != 2:
            return None
        circle = circles.get(new, frozenset())
        is_local_pair = len(circle) == 2 and all(buffers[slot].role is Role.LOCAL for slot in circle)
        is_whole = step.target == views.whole(new, buffers[new].shape)
        return min(circle - {new}) if is_local_pair and is_whole else None

    def simplified(body: Sequence[Step]) -> list[Step]:
        result = [map_bodies(step, simplified) for step in body]
        for place, copy in enumerate(result):
            if (old := partner(copy)) is None:
                continue
            assert isinstance(copy, Copy)
            later = (n for n in range(place, len(result)) if _may_use(result[n], old))
            at, new = next(later, place), copy.target.slot
            if isinstance(swap := result[at], Swap) and (old, new) in swap.moves:
                result[place] = replace(copy, target=copy.target._replace(slot=old))
                result[at] = replace(
                    swap, moves=tuple(move for move in swap.moves if move[0] not in (old, new))
                )
        return [step for step in result if not isinstance(step, Swap) or step.moves]

    return replace(program, body=tuple(simplified(program.body))) if circles else program


def _may_use(step: Step, slot: int) -> bool:
    return slot in slots_used(step) or (isinstance(step, Control) and not isinstance(step, Swap))
