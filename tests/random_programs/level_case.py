"""Random Python loops over the levels of arrays, most of which planning turns into sweeps."""

import random

from tests.random_programs.blocks import indented
from tests.random_programs.case import Case
from tests.random_programs.numpy_case import as_module

_LEVELS = 26


def generate(seed):
    rng = random.Random(seed)
    plane = rng.choice(((), (5,), (11,), (3, 6), (9, 5)))
    axis = rng.randrange(len(plane) + 1)
    shape = (*plane[:axis], _LEVELS, *plane[axis:])
    shapes = {"u": shape, "v": shape, "w": shape, "dz": (_LEVELS,), "top": plane or (1,)}
    arrays = [f"self.{name} = world.array('{name}', {size}, float)" for name, size in shapes.items()]
    arrays.append(f"self.v = self.u{rng.choice(('', '[::-1]'))}" if rng.random() < 0.1 else "self.nz = 0")
    writer = _Writer(rng, axis, len(plane))
    start = "self.top * 0.5" if plane else "amount"
    body = ["work = np.zeros_like(self.u)", f"flux = {start}", "total, count = amount, 0"]
    loops = [line for _ in range(rng.randint(1, 2)) for line in writer.loop()]
    body += ["for _ in range(trips):", *indented(loops)] if rng.random() < 0.3 else loops
    body.append(f"return {', '.join(rng.sample(['work', 'flux', 'total', 'count', 'amount'], 2))}")
    calls = []
    for nz in (_LEVELS, _LEVELS, rng.choice((_LEVELS, 15))):
        calls += [f"self.nz = {nz}", f"yield step, ({rng.choice((0.3, 0.6))}, 2)", "world.stir()"]
    return Case(seed, as_module(arrays, body, calls), (), rng.choice(["C", "F", "mixed"]), exact=True)


class _Writer:
    def __init__(self, rng, axis, rank):
        self.rng, self.axis, self.rank = rng, axis, rank

    def loop(self):
        nz = self.rng.choice(("self.nz", str(_LEVELS)))
        levels = self.rng.choice((f"2, {nz} - 2", f"{nz} - 3, 1, -1", f"2, {nz} - 2, 2", "3, 13"))
        return [f"for k in range({levels}):", *indented(self.block(self.rng.randint(1, 4), may_branch=True))]

    def block(self, count, may_branch):
        lines = []
        for _ in range(count):
            if may_branch and self.rng.random() < 0.2:
                test = self.rng.choice(("self.dz[k] > 0.1", "k % 3 == 1", "amount > 0.5", "total < 0.4"))
                lines += [f"if {test}:", *indented(self.block(2, False))]
                lines += ["else:", *indented(self.block(1, False))] * (self.rng.random() < 0.5)
            else:
                lines.append(self.statement())
        return lines

    def statement(self):
        rng, update = self.rng, self.rng.choice(("=", "=", "-="))
        forms = {
            f"{self.level()} {update} {self.value()}": 8,
            f"flux = {self.value()}": 3,
            f"total = 0.5 * total + {self.number()}": 1,
            f"count += {rng.choice(('1', 'k', 'k % 2'))}": 1,
            f"self.time += {self.number()}": 1,
            f"self.top[...] {update} {self.value()}": 1,
            f"self.dz[k] {update} {self.number()}": 0.3,
        }
        return rng.choices(list(forms), list(forms.values()))[0]

    def level(self):
        rng = self.rng
        index = rng.choice(
            ("k", "k", "k", "k", "k - 1", "k - 1", "k + 1", "k - 2", "0", "4", "25 - k", "k // 2")
        )
        key = [":"] * self.rank
        if self.rank and rng.random() < 0.04:
            key[0] = "::-1"  # another column's
        key.insert(self.axis, index)
        return f"{rng.choice(('self.u', 'self.u', 'self.v', 'self.w', 'work'))}[{', '.join(key)}]"

    def number(self):
        return self.rng.choice(("self.dz[k]", "self.dz[k - 1]", "amount", "0.01 * k", "0.1 * total", "0.25"))

    def value(self):
        other = self.rng.choice((self.level(), self.level(), "flux", "self.top" if self.rank else "flux"))
        return f"0.4 * {self.level()} - 0.3 * {other} + {self.number()}"
