"""A random time loop in plain NumPy, whose arrays are updated from their neighbours and copied to each other.

These are the forms that double buffering rewrites, among the ways out of a loop that it must look after.
"""

import random

from tests.random_programs.blocks import indented
from tests.random_programs.case import Case
from tests.random_programs.numpy_case import as_module

_INSIDE = "[1:-1, 1:-1]"


def generate(seed):
    rng = random.Random(seed)
    shape = (rng.randint(17, 22), rng.randint(17, 22), *rng.choice(((), (), (3,))))
    arrays = [f"self.{name} = world.array('{name}', {shape}, float)" for name in "uvw"]
    arrays += [f"self.alias = self.u{rng.choice(('', '[::-1]'))}"] * (rng.random() < 0.1)
    arrays.insert(0, "self.size = 0.0")
    names = rng.sample(["self.u", "self.v", "self.w", "a", "b"], rng.randint(1, 3))
    names += ["self.alias"] * (len(arrays) > 4)
    body = ["a = self.w * 0.5", "b = np.zeros_like(self.w)", *_block(rng, names, rng.randint(0, 3), 0, False)]
    body += [*_loop(rng, names, 0), *_block(rng, names, rng.randint(0, 2), 1, False)]
    body.append(f"return {rng.choice(('None', 'a', 'b[2].copy()', 'a, b'))}")
    calls = []
    for trips in rng.sample(range(-1, 9), 4):
        calls += [f"yield step, ({rng.choice((0.3, 0.6, 5.0))}, {trips})", "world.stir()"]
    return Case(seed, as_module(arrays, body, calls), (), rng.choice(["C", "F", "mixed"]), exact=True)


def _block(rng, names, count, depth, is_in_loop):
    forms = {
        _copy_back: 4,
        _named_tendency: 2,
        _copy_aside: 3,
        _from_another: 3,
        _copy: 4,
        _edge: 3,
        _check: 1,
        _measure: 2,
    }
    lines = []
    for _ in range(count):
        if depth < 2 and rng.random() < 0.12:
            lines += rng.choice((_branch, _branch, _loop))(rng, names, depth)
        elif is_in_loop and rng.random() < 0.12:
            lines += [f"if {_condition(rng, names)}:", f"    {rng.choice(('break', 'break', 'return a'))}"]
        else:
            lines += rng.choices(list(forms), list(forms.values()))[0](rng, names)
    return lines


def _loop(rng, names, depth):
    trips = rng.choice(("trips", "trips", "trips", "2", "11", "12"))
    body = _block(rng, names, rng.randint(1, 4), depth + 1, True)
    return [f"for n{depth} in range({trips}):", *indented([*body, "self.time += 1.0"])]


def _branch(rng, names, depth):
    return [
        f"if {_condition(rng, names)}:",
        *indented(_block(rng, names, rng.randint(1, 3), depth + 1, False)),
    ]


def _condition(rng, names):
    return rng.choice((f"{rng.choice(names)}[3, 4:5].max() > amount", "self.time % 4.0 > 3.0"))


def _smoothed(rng, name):
    rows, columns = f"{name}[2:, 1:-1] + {name}[:-2, 1:-1]", f"{name}[1:-1, 2:] + {name}[1:-1, :-2]"
    return f"0.375 * ({rng.choice((rows, columns))})"


def _copy_back(rng, names):
    name = rng.choice(names)
    if rng.random() < 0.25:
        return [f"{name}[...] = 0.5 * (np.roll({name}, 1, 0) + {rng.choice(names)})"]
    if rng.random() < 0.2:
        return [f"{name}[1:] -= 0.5 * ({name}[1:] - {name}[:-1])"]
    return [f"{name}{_INSIDE} {rng.choice(('=', '-='))} {_smoothed(rng, name)}"]


def _named_tendency(rng, names):
    name = rng.choice(names)
    between = rng.choice((_check, _edge, _copy, lambda *_: []))(rng, names)
    use = rng.choice(("= change", "-= 0.5 * change"))
    return [f"change = {_smoothed(rng, name)}", *between, f"{name}{_INSIDE} {use}"]


def _copy_aside(rng, names):
    name = rng.choice(names)
    return [f"old = {name}.copy()", f"{name}{_INSIDE} {rng.choice(('=', '-='))} {_smoothed(rng, 'old')}"]


def _from_another(rng, names):
    target, source = rng.choice(names), rng.choice(names)
    return [f"{target}{_INSIDE} = {_smoothed(rng, source)}", *rng.choice(([], [f"{source}[:] = {target}"]))]


def _copy(rng, names):
    target, source = rng.choice(names), rng.choice(names)
    return [
        f"{target} = {source}.copy()" if target in "ab" and rng.random() < 0.5 else f"{target}[:] = {source}"
    ]


def _edge(rng, names):
    name = rng.choice(names)
    edges = (
        f"{name}[0] = {name}[1]",
        f"{name}[:, -1] = self.time",
        f"{name}[::2, ::3] *= 0.5",
        f"{name}[5, 5] += 1",
    )
    return [rng.choice(edges)]


def _measure(rng, names):
    return [f"self.size = 0.5 * self.size + {rng.choice(names)}[1:-1].max()"]


def _check(rng, names):
    return [f"assert {rng.choice(names)}[2, 2:3].min() < 1.2 * amount + 0.5, 'too large'"]
