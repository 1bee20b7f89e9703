"""Random copies, fills, elementwise expressions, local arrays and changes of binding."""

from itertools import pairwise

from tests.random_programs import boxes, scalars
from tests.random_programs.scope import HALO


def _part(scope, name, box):
    return name + boxes.subscript(box, scope.whole)


def _nearby(scope, box):
    other = boxes.moved(box, scope.pick(0, 1, 2), scope.pick(-2, -1, 0, 0, 1, 2))
    return other if boxes.contains(scope.whole, other) else box


def _pair(scope):
    """A source and a target that are defined everywhere, and often the same."""
    source = scope.source()
    return source, scope.record_write(source, scope.whole) if scope.chance(0.4) else scope.target(
        updated=True
    )


def _along(axis, text):
    return "[" + ":, " * axis + text + "]"


def copy_box(scope):
    box = scope.pick(scope.whole, scope.box())
    other = _nearby(scope, box)
    source = _part(scope, scope.source(other), other).removesuffix("[...]")
    return [f"{_part(scope, scope.target(box), box)} = {source}"]


def copy_rearranged(scope):
    source, target = _pair(scope)
    axis, counter = scope.pick(0, 1, 2), scope.pick("self.steps", *scope.counters)
    to, of = scope.pick(
        ("1:", ":-1"),
        (":-1", "1:"),
        (":", "::-1"),
        (":3", "5:2:-1"),
        ("4::-1", "1:6"),
        ("0:6:2", "1:7:2"),
        (":3", "0:6:2"),
        ("0:6:2", "2:5"),
        (":3", "3:4"),
        (":", "2:3"),
        ("0", "-2"),
        (counter, f"{counter} + 1"),
        (f":{counter}", f"1:{counter} + 1"),
    )
    return [f"{target}{_along(axis, to)} = {source}{_along(axis, of)}"]


def copy_in_pieces(scope):
    """Within one array, the order of the pieces decides the result."""
    source, target = _pair(scope)
    box, axis = scope.box(), scope.pick(0, 1, 2)
    other, (start, stop) = _nearby(scope, box), box[axis]
    cuts = [start, *sorted(scope.rng.sample(range(start + 1, stop), 2)), stop]
    lines = []
    for low, high in pairwise(cuts):
        piece = boxes.with_axis(box, axis, (low, high))
        read = boxes.moved(boxes.with_axis(other, axis, (low, high)), axis, other[axis][0] - start)
        lines.append(f"{_part(scope, target, piece)} = {_part(scope, source, read)}")
    scope.draft.statements_left -= 1
    return scope.pick(lines, lines, lines[::-1], lines[::2], scope.rng.sample(lines, 3))


def fill_halos(scope):
    q = scope.record_write(scope.source(), scope.whole)
    periodic = f"-{2 * HALO}:-{HALO}", f"{HALO}:{2 * HALO}"
    mirrored = f"{2 * HALO - 1}:{HALO - 1}:-1", f"-{HALO + 1}:-{2 * HALO + 1}:-1"
    scope.draft.statements_left -= 1
    return [
        f"{q}{_along(axis, to)} = {q}{_along(axis, of)}"
        for axis in scope.pick([0], [1], [0, 1], [1, 0])
        for to, of in zip((f":{HALO}", f"-{HALO}:"), scope.pick(periodic, mirrored), strict=True)
    ]


def copy_across_kinds(scope):
    source, target = _pair(scope)
    choices = [
        [f"{target}[...] = self.profile"],
        [f"{target}[...] = self.surface[:, :, None]"],
        [f"self.surface[...] = {source}[:, :, 1]"],
        [f"self.profile[:] = {source}[4, 3]"],
        [f"{target}[:, :, 0] = self.rain"],
        [f"{target}[:6, :6] = {source}[:6, :6].transpose(1, 0, 2)"],
    ]
    # Forwarding this copy would skip its rounding.
    narrowing = [f"self.narrow[...] = {source}", f"{target}[...] = self.narrow"]
    return scope.pick(*choices, *[narrowing] * 2 * scope.draft.exact)


def fill(scope):
    box, value = scope.pick(scope.whole, scope.box()), scope.pick("0", "-0.75", scalars.weight(scope))
    if scope.chance(0.15):
        return [f"{scope.target(updated=True)}[4, 3, 2] = {value}"]
    if box == scope.whole and scope.chance(0.3):
        return [f"{scope.target()}.fill({value})"]
    return [f"{_part(scope, scope.target(box), box)} = {value}"]


def expression(scope, box):
    def operand():
        other = _nearby(scope, box)
        return _part(scope, scope.source(other), other).removesuffix("[...]")

    x, y, factor = operand(), operand(), scalars.factor(scope)
    choices = [
        f"{x} + {factor} * {y}",
        f"{factor} * ({x} - {y})",
        f"{x} + {y}",
        f"-{x}",
        f"{x} / (1.0 + abs({y}))",
        f"xp.{scope.pick('minimum', 'maximum')}({x}, {y})",
        f"xp.sqrt(xp.abs({x}) + 0.25) - 1",
        f"{x} - {scalars.weight(scope)}",
        f"{x} - 0.25 * self.peak",
        f"0.5 * {x} + self.profile[{box[2][0]}:{box[2][1]}]",
    ]
    return scope.pick(*choices, *[f"xp.where({x} > 0.125, {y}, -{x})"] * scope.draft.exact)


def assign_expression(scope):
    box = scope.pick(scope.whole, scope.box())
    value = expression(scope, box)
    return [f"{_part(scope, scope.target(box), box)} = {value}"]


def augment(scope):
    box = scope.pick(scope.whole, scope.box())
    update = scope.pick(
        f"{scope.pick('+=', '-=')} {expression(scope, box)}", f"*= {scalars.factor(scope)}", "/= 3"
    )
    target = _part(scope, scope.target(box, updated=True), box)
    return [f"{target if 'current' in target else target.removesuffix('[...]')} {update}"]


def rebind_to_result(scope):
    (name,), other = scope.shareable(1, assignable=True), scope.source()
    value = scope.pick(f"{name} + {other}", f"0.5 * ({name} - {other})", expression(scope, scope.whole))
    return [f"{scope.record_write(name, scope.whole)} = {value}"]


def local_array(scope):
    name, like, shape = scope.draft.name("local"), scope.source(), boxes.sizes(scope.whole)
    if scope.chance(0.35):
        scope.defined[name] = None
        return [f"{name} = {scope.pick(f'xp.empty_like({like})', f'xp.empty({like}.shape)')}"]
    (shared,) = scope.shareable(1)
    value = scope.pick(
        f"xp.zeros({shape})",
        f"xp.zeros_like({like})",
        f"xp.full_like({like}, 0.5)",
        f"storage.zeros({shape}, backend=BACKEND)",
        f"{like}.copy()",
        f"{like}.copy()",
        expression(scope, scope.whole),
        shared,
        f"{shared}[{scope.pick('...', '::-1', ':, :, ::-1')}]",
    )
    return [f"{scope.record_write(name, scope.whole)} = {value}"]


def swap(scope):
    if scope.chance(0.3):
        return [
            scope.pick(
                *["self.now, self.next = self.next, self.now"] * 3,
                "self.tracers = self.tracers[1:] + self.tracers[:1]",
                "self.surface, self.rain = self.rain, self.surface",
            )
        ]
    names = scope.shareable(scope.pick(2, 2, 3), assignable=True)
    if scope.chance(0.1):
        return [f"{names[0]} = {names[1]}"]
    if scope.chance(0.2):
        held = scope.draft.name("held")
        return [f"{to} = {of}" for to, of in pairwise([held, *names, held])]
    return [f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}"]
