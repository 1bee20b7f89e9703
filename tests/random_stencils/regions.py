"""Chooses and spells horizontal regions."""

from tests.random_stencils.model import Bound, Box, Draft

SWITCHED_OFF = 32767


def random_box(draft: Draft) -> Box:
    def along(is_open: bool) -> tuple[Bound | None, Bound | None]:
        if is_open:
            return None, None
        low, high = (False, draft.pick(-2, -1, 0, 0, 0, 1, 2)), (True, draft.pick(-3, -2, -1, -1, -1, 0, 1))
        is_off = draft.chance(0.07)
        if is_off:
            low, high = (False, -SWITCHED_OFF), (True, SWITCHED_OFF)
        edge = draft.pick(low, high)
        point, band = ((edge, (edge[0], edge[1] + width)) for width in (1, draft.pick(2, 3)))
        if is_off and draft.portable:
            return point
        return draft.pick(
            point, point, point, band, (None, low), (high, None), (low, high), (low, None), (None, high)
        )

    open_axis = draft.pick(0, 0, 1, 1, None)
    return along(open_axis == 0), along(open_axis == 1)


def widened(box: Box) -> Box:
    return tuple((start and (start[0], start[1] - 1), stop and (stop[0], stop[1] + 1)) for start, stop in box)


def horizontal(draft: Draft, boxes: list[Box]) -> str:
    def position(axis: str, bound: Bound | None) -> str:
        if bound is None:
            return ""
        from_end, offset = bound
        if (offset < 0) == from_end and abs(offset) < 9 and draft.chance(0.1) and not draft.portable:
            return str(offset)
        offset += from_end
        base = f"{axis}[{-from_end}]"
        if draft.chance(0.2):
            base = f"{axis.lower()}_{'end' if from_end else 'start'}"
        return base + f" {'-' if offset < 0 else '+'} {abs(offset)}" * bool(offset)

    def entry(axis: str, start: Bound | None, stop: Bound | None) -> str:
        if start and stop == (start[0], start[1] + 1):
            return position(axis, start)
        return f"{position(axis, start)}:{position(axis, stop)}"

    regions = (f"region[{entry('I', *i)}, {entry('J', *j)}]" for i, j in boxes)
    return f"horizontal({', '.join(regions)})"
