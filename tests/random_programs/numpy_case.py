"""A random case in plain NumPy: arrays of any rank and type, with views, masks, gathers and library calls."""

import itertools
import random
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from tests.random_programs.blocks import indented
from tests.random_programs.case import Case
from tests.random_programs.check import is_well_conditioned
from tests.random_programs.numpy_expressions import Unfit, Writer, require
from tests.random_programs.reduce import without_unused
from tests.random_programs.world import World

_MODULE = """\
import numpy as np

class Model:
    def __init__(self):
        self.time = 0.25
        self.place = 1
        self.log = []
        self.rng = np.random.default_rng(0)
{arrays}

    def step(self, amount, trips):
{step}

def calls(self):
    step = program(self.step)
{calls}
"""
_ATTEMPTS = 40


def generate(seed):
    """Draws cases until one's results do not hang on roundings."""
    rng = random.Random(seed)
    with warnings.catch_warnings(action="error"):
        return next(case for _ in itertools.count() if is_well_conditioned(case := _draw(seed, rng)))


def _draw(seed, rng):
    has_complex, has_singles = rng.random() < 0.3, rng.random() < 0.15
    arrays = _arrays(rng, has_complex, has_singles)
    case = Case(seed, "", (), rng.choice(["C", "C", "F", "mixed"]), False, 2e-4 if has_singles else 1e-9)
    model = SimpleNamespace(time=0.25, place=1, log=[], rng=np.random.default_rng(0))
    names = {"self": model, "xp": np, "np": np, "world": World(case, "numpy"), "amount": 0.5, "trips": 2}
    exec("\n".join(arrays), names)
    writer = Writer(rng, names, [line.split()[0] for line in arrays], has_complex=has_complex)
    names["found"] = []
    body = ["found = []", *_block(writer, rng.randint(3, 6), depth=0)]
    body.append(f"return found, {', '.join(rng.sample(writer.arrays[-3:] + writer.numbers, 3))}")
    calls = []
    for trips in (2, *rng.sample(range(6), 2)):
        calls += [
            f"yield step, ({rng.choice((0.5, 0.8))}, {trips})",
            "world.stir()",
            f"self.place = {rng.randrange(4)}",
        ]
    return replace(case, source=without_unused(as_module(arrays, body, calls[:-2])))


def as_module(arrays, step, calls):
    """The source of a case, from the lines that make its arrays, its step and its calls."""
    parts = {"arrays": indented(arrays), "step": indented(step), "calls": calls}
    return _MODULE.format(**{name: "\n".join(indented(lines)) for name, lines in parts.items()})


def _arrays(rng, has_complex, has_singles):
    """The lines that make the model's arrays. Their shapes broadcast to each other, and some overlap."""
    (rank,) = rng.choices([1, 2, 3, 4, 5], [2, 5, 4, 2, 0 if has_complex else 1])
    shape = tuple(rng.randint(3, 7 if rank < 4 else 4) for _ in range(rank))
    if rng.random() < 0.15:  # enough for vectors, tiles, threads and sums in pieces
        shape = tuple(rng.choice((n, 11 * n + 1)) for n in shape) if rank > 1 else (9001,)
        shape = shape[:3]
    wide = [("complex", shape), ("complex", shape)] * has_complex + [("np.float32", shape)] * has_singles
    kinds = [
        ("int", shape[-1:]),
        (rng.choice(("int", "np.int32")), shape[:2]),
        ("bool", shape),
        ("float", shape[1:] or shape),
    ]
    kinds += [("float", shape), ("float", shape), *wide]
    lines = [f"self.a{n} = world.array('a{n}', {size}, {kind})" for n, (kind, size) in enumerate(kinds)]
    last = f"self.a{len(kinds) - 1}"
    aliases = last, f"{last}[::-1]", f"{last}[..., 1:]", f"{last}.real"
    return lines + [f"self.alias = {rng.choice(aliases)}"] * (rng.random() < 0.3)


def _block(w, count, depth):
    lines = []
    for _ in range(count):
        nested = {_loop: 5, _iteration: 1, _branch: 2} if depth < 2 else {}
        lines += _statement(w, _SIMPLE | nested, depth)
    return lines


def _statement(w, weights, depth):
    """Draws statements until one runs."""
    for _ in range(_ATTEMPTS):
        form = w.rng.choices(list(weights), list(weights.values()))[0]
        try:
            return form(w, depth) if form not in _SIMPLE else _run(w, form)
        except Unfit:
            pass
    return ["pass"]


def _run(w, form):
    before = _inner(w)
    try:
        exec("\n".join(lines := form(w)), w.names)
    except (Unfit, ArithmeticError, IndexError, TypeError, ValueError, Warning):
        vars(w).update(vars(before))
        raise Unfit from None
    return lines


def _new_name(w, stem):
    return f"{stem}{len(w.names)}"


def _stored(w, target):
    """A value that a target can take."""
    return w.beside(target.shape, {"b": "b", "i": "ib", "f": "fi", "c": "cf"}[target.kind], 2)


def _update(w, target):
    return w.pick(*{"b": ["=", "^="], "i": ["=", "+=", "&="]}.get(target.kind, ["=", "=", "+=", "-=", "*="]))


def _new_array(w):
    value = w.view() if w.chance(0.2) else w.array(depth=w.pick(1, 2, 2))
    w.arrays.append(name := _new_name(w, "v"))
    return [f"{name} = {value}"]


def _new_list(w):
    """Its arrays have no names of their own."""
    name, first, second = _new_name(w, "held"), w.array(depth=2), w.array(depth=1)
    w.arrays += [f"{name}[0]", f"{name}[1]"]
    return [f"{name} = [{first}, {second}]"]


def _new_places(w):
    size, name = min(w.view().shape), _new_name(w, "places")
    value = w.indices(size, most_axes=1)
    w.arrays.append(name)
    w.places.append((name, size))
    return [f"{name} = xp.array({value})"]


def _new_number(w):
    value, name = w.number(), w.pick("self.time", _new_name(w, "number"))
    w.numbers.append(name)
    return [f"{name} = 0.5 * {value} + 0.125"]


def _mixed_number(w):
    """Its type depends on the data."""
    x, name = w.number(), _new_name(w, "number")
    listed = f"(0.5, 2, {x})[int({w.number()} > 0.137) - {w.pick(0, 1, 2)}]"
    w.numbers.append(name)
    return [f"{name} = {w.pick(f'max(0, {x} - 0.137)', f'1 if {x} > 0.137 else 0.5', listed)}"]


def _collect(w):
    """Appends a number, a new array, a view of the model's, or an array that has just been bound."""
    append = w.pick("found.append({})", "self.log.append({})", "found += [{}]").format
    if w.chance(0.3):
        (line,) = _rebind(w)
        return [line, append(line.partition(" = ")[0])]
    return [append(w.pick(w.number(), f"({w.array()}).copy()", f"self.a{w.pick(0, 4)}[{w.integer(3)}]"))]


def _draw_noise(w):
    x = w.view("f")
    return [f"{x}[...] += xp.asarray(self.rng.normal(0, amount, {x}.shape))"]


def _rebind(w):
    old = w.sample(w.pick(*w.arrays[-4:]))
    require(old.kind in "fc" and old.shape)
    return [f"{old} = 0.5 * ({old} - {_stored(w, old)})"]


def _swap(w):
    first, second = map(w.sample, w.rng.sample(w.arrays, 2))
    require((first.shape, first.kind) == (second.shape, second.kind))
    return [f"{first}, {second} = {second}, {first}"]


def _store(w):
    array = w.view()
    target = w.sample(f"{array}[{w.pick('...', w.basic_key(array.shape))}]")
    return [f"{target} {_update(w, target)} {_stored(w, target)}"]


def _store_shifted(w):
    """The source overlaps the target."""
    x = w.view("ifc")
    axis = w.rng.randrange(len(x.shape))
    before, after = (
        f"{x}[{':, ' * axis}{part}]" for part in w.pick((":-1", "1:"), ("1:", ":-1"), ("::-1", ":"))
    )
    rolled = f"{x}[...] {_update(w, x)} xp.roll({x}, {w.pick(1, -1, *w.counters)}, {axis})"
    return [w.pick(f"{after} {_update(w, x)} {before}", f"{after} = {before} - {after}", rolled)]


def _store_masked(w):
    x = w.view("ifc")
    (slices, mask), name = w.mask_for(x), _new_name(w, "mask")
    other = w.array(x.kind, 1, lambda s: s.shape == x.shape)
    named = slices + name
    value = w.pick("1", f"{other}[{named}]", f"2 * {other}[{named}] - {x}[{named}]")
    return [f"{name} = {mask}", *[f"{x}[0] = 1"] * w.chance(0.1), f"{x}[{named}] {_update(w, x)} {value}"]


def _put_back(w):
    """Keeps what a mask has picked while another statement runs, which may change the array or the mask."""
    x, mask, picked = w.view("f"), _new_name(w, "mask"), _new_name(w, "picked")
    lines = [f"{mask} = {w.beside(x.shape, 'b', 1) if w.chance(0.3) else f'{x} > 0.137'}"]
    key = w.pick(mask, mask, f"xp.nonzero({mask})")
    between = w.pick(_store, _store_shifted, lambda w: [f"{mask}[...] = {mask}[::-1]"])(
        _inner(w, arrays=[x.text])
    )
    return [*lines, f"{picked} = {x}[{key}] * 0.5", *between, f"{x}[{key}] {_update(w, x)} {picked}"]


def _scatter(w):
    x = w.view("ifc")
    counts_all = w.chance(0.5)
    # Among repeated indices in several dimensions, NumPy does not say which is stored last.
    key = w.advanced_key(x.shape, most_axes=2 if counts_all else 1)
    target = w.sample(f"{x}[{key}]")
    value = _stored(w, target)
    if counts_all:
        if (
            len(x.shape) == 1 < len(target.shape)
        ):  # NumPy 2.4 would read beyond a row of values that it broadcasts
            value = f"xp.broadcast_to({value}, {target.shape}).copy()"
        return [f"xp.{w.pick('add', 'add', 'add', 'subtract', 'maximum')}.at({x}, np.s_[{key}], {value})"]
    return [f"{target} {_update(w, target)} {value}"]


def _with_out(w):
    x = w.view("fc")
    where = f", where={w.beside(x.shape, 'b', 1)}" * w.chance(0.4)
    operand = w.array(x.kind, 1, lambda s: s.shape == x.shape)
    return [f"xp.{w.pick('add', 'multiply', 'subtract')}({operand}, {_stored(w, x)}, out={x}{where})"]


def _inner(w, **added):
    """The writer of a block that may not run, so that what it defines ends with it."""
    lists = {
        name: [*getattr(w, name), *added.get(name, ())]
        for name in ("arrays", "counters", "numbers", "places")
    }
    return replace(w, **lists)


def _loop(w, depth):
    counter = _new_name(w, "n")
    size = min(w.view().shape[0], 12)
    w.names[counter] = 1
    bounds = w.pick("trips", "trips", "1, trips", "trips, 0, -1", str(size), "2", "10", "34")
    body = _block(_inner(w, counters=[counter] * 4), w.pick(1, 2, 3), depth + 1)
    body += [f"if {w.number()} > 0.613:", "    break"] * w.chance(0.1)
    return [f"for {counter} in range({bounds}):", *indented(body)]


def _iteration(w, depth):
    array, item, counter = w.view("f"), _new_name(w, "item"), _new_name(w, "n")
    require(array.shape[0] < 80)
    w.names |= {item: array.value[0], counter: 0}
    inner = _inner(w, counters=[counter], **{"arrays" if array.shape[1:] else "numbers": [item] * 2})
    return [
        f"for {counter}, {item} in enumerate({array}):",
        *indented(_block(inner, w.pick(1, 2), depth + 1)),
    ]


def _branch(w, depth):
    test = w.pick(f"{w.number()} > 0.137", f"{w.pick(*w.counters)} % 2", f"{w.array('b', 1)}.all()")
    arms = [indented(_block(_inner(w), w.pick(1, 2), depth + 1)) for _ in range(2)]
    return [f"if {test}:", *arms[0], *["else:", *arms[1]] * w.chance(0.5)]


_SIMPLE = {
    _new_array: 7,
    _new_list: 3,
    _new_places: 2,
    _new_number: 2,
    _mixed_number: 2,
    _collect: 4,
    _draw_noise: 1,
    _rebind: 2,
    _swap: 2,
    _store: 7,
    _store_shifted: 2,
    _store_masked: 3,
    _put_back: 1,
    _scatter: 3,
    _with_out: 1,
}
