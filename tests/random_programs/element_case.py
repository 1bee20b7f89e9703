"""Random nests of Python loops over single elements, with indices that depend on the data and may stray."""

import random

from tests.random_programs.blocks import indented
from tests.random_programs.case import Case
from tests.random_programs.numpy_case import as_module

_ARRAYS = {
    "u": ((12, 13), "float"),
    "v": ((12, 13), "float"),
    "x": ((12,), "float"),
    "n": ((12,), "np.int32"),
}


def generate(seed):
    rng = random.Random(seed)
    arrays = [
        f"self.{name} = world.array('{name}', {shape}, {kind})" for name, (shape, kind) in _ARRAYS.items()
    ]
    arrays.append(rng.choice(("self.v = self.u[::-1]", "self.x = self.u[:, 2]", "pass", "pass", "pass")))
    body = ["work, total, count, at = np.zeros((12, 13)), np.float64(amount), 0, 1"]
    body += _Writer(rng).loop([], 0)
    body.append(f"return {', '.join(rng.sample(['work', 'total', 'count', 'at'], 2))}")
    calls = [line for trips in (10, 11, 10) for line in (f"yield step, (0.3, {trips})", "world.stir()")]
    return Case(seed, as_module(arrays, body, calls), (), rng.choice(["C", "F", "mixed"]), exact=True)


class _Writer:
    def __init__(self, rng):
        self.rng = rng

    def loop(self, counters, depth):
        rng, name = self.rng, "ijk"[len(counters)]
        block = self.block([*counters, name], depth + 1, rng.randint(1, 4))
        if rng.random() < 0.25:
            test = rng.choice(("", f" and {self.test(counters)}"))
            return [f"{name} = 0", f"while {name} < 9{test}:", *indented([f"{name} += 1", *block])]
        ends = rng.choice(("trips", "1, 11", "10, 0, -1", *(f"{each}, 11" for each in counters), *counters))
        return [f"for {name} in range({ends}):", *indented(block)]

    def block(self, counters, depth, count):
        rng, lines = self.rng, []
        for _ in range(count):
            chance = rng.random() if depth < 4 else 1
            if chance < 0.2 and len(counters) < 3:
                lines += self.loop(counters, depth)
            elif chance < 0.3:
                lines += [f"if {self.test(counters)}:", *indented([rng.choice(("break", "continue"))])]
            elif chance < 0.45:
                lines += [f"if {self.test(counters)}:", *indented(self.block(counters, depth + 1, 2))]
                lines += ["else:", *indented(self.block(counters, depth + 1, 1))] * (rng.random() < 0.5)
            else:
                lines.append(self.statement(counters))
        return lines

    def statement(self, counters):
        value, update = self.value(counters), self.rng.choice(("=", "=", "-="))
        forms = {
            f"{self.element(counters)} {update} {value}": 6,
            f"{self.element(counters)} = {self.element(counters)}": 1,
            f"total = 0.5 * total + {value}": 2,
            f"count += {self.index(counters)} % 3": 1,
            f"at = int(abs({value}) * 7) % 12": 1.5,
            f"self.n[{self.index(counters)}] = (self.n[{self.index(counters)}] + count) % 12": 1,
            f"self.n[{self.index(counters)}] = count": 0.5,
            "self.u, self.v = self.v, self.u": 0.3,
            "self.time += 0.25": 0.5,
        }
        return self.rng.choices(list(forms), list(forms.values()))[0]

    def index(self, counters):
        name = self.rng.choice(counters or ["at"])
        forms = {
            name: 6,
            f"{name} - 2": 2,
            "at": 3,
            "3": 1,
            f"int(self.n[{name}]) % 12": 1,
            f"{name} + at": 0.1,
        }
        return self.rng.choices(list(forms), list(forms.values()))[0]

    def element(self, counters):
        name, first = self.rng.choice(("self.u", "self.u", "self.v", "work", "self.x")), self.index(counters)
        return f"{name}[{first}]" if name == "self.x" else f"{name}[{first}, {self.index(counters)}]"

    def value(self, counters):
        other = self.rng.choice((self.element(counters), "total", "amount"))
        return f"0.4 * {self.element(counters)} - 0.3 * {other} + 0.1"

    def test(self, counters):
        return self.rng.choice(
            (f"{self.element(counters)} > 0.2", "total < 0.2", f"{self.index(counters)} % 3 == 1")
        )
