"""Random programs in plain NumPy, on a grid's fields and on whole arrays. For a long run:

mpirun -n 4 python -m tests.distributed.random_arrays MODE FIRST_SEED COUNT

The modes are those of numpy_forms.py. With `derivatives` after the count, it compares those instead.
"""

import random
import sys
import textwrap

import numpy as np

import stencilgen
from stencilgen import Grid
from tests.distributed.numpy_forms import gathered
from tests.random_programs.interpreted import interpreting
from tests.random_stencils.check import imported


class Writer:
    """Writes statements on fields. `shapes` has the variables so far."""

    def __init__(self, rng, shape):
        self.rng, self.whole, self.shapes = rng, shape, dict.fromkeys("abc", shape)

    def _slice(self, size, length):
        """One of this length within that size."""
        steps = [step for step in (1, 1, 1, 1, 2, 3, -1) if (length - 1) * abs(step) < size]
        span = (length - 1) * abs(step := self.rng.choice(steps))
        low = self.rng.randrange(size - span)
        return f"{low}:{low + span + 1}:{step}" if step > 0 else f"{low + span}:{low - 1 if low else ''}:-1"

    def view(self, shape):
        names = [name for name, own in self.shapes.items() if all(np.greater_equal(own, shape))]
        name = self.rng.choice(names)
        return f"{name}[{', '.join(map(self._slice, self.shapes[name], shape))}]"

    def value(self, shape, depth=2):
        rng, axis = self.rng, self.rng.randrange(3)
        if not depth:
            return self.view(shape)
        x, y = (self.value(shape, rng.randrange(depth)) for _ in range(2))
        thin = self.view(tuple(1 if n == axis else size for n, size in enumerate(shape)))
        return rng.choice(
            [
                f"(0.5 * {x} - 0.25 * {y})",
                f"({x} * {y})",
                f"np.where({x} > 0.37, {y}, 0.1)",
                f"(0.5 * ({x} + {thin}))",
                f"np.roll({x}, {rng.randint(-7, 7)}, {axis})",
                f"({x} - {y}.{rng.choice(['mean', 'max'])}(axis={axis}, keepdims=True))",
                f"({x} * {y}.min())",
                f"(0.3 * np.cumsum({x}, axis=2))",
                f"{x}.copy()",
                f"np.flip({x}, {axis})",
                f"np.pad({x}, 1, '{rng.choice(['constant', 'edge', 'wrap', 'symmetric'])}')[2:, :-2, 1:-1]",
                f"np.concatenate([{x}, {y}], {axis})[{':, ' * axis}1::2]",
                f"np.diff({x}, axis={axis}, prepend={thin})",
                f"({x} * {y}[:, :, trips % {shape[2]}, None])",
            ]
        )

    def shape(self):
        choices = ([size, size, size - 1, size - 2, (size + 1) // 2, 2, 1] for size in self.whole)
        return tuple(map(self.rng.choice, choices))

    def statement(self, is_outermost):
        rng, shape = self.rng, self.shape()
        kind = rng.choices(range(7), [5, 2 * is_outermost, 1, 1, 1, is_outermost, 1])[0]
        if kind == 0:
            return f"{self.view(shape)} {rng.choice(['=', '=', '-=', '*='])} {self.value(shape)}"
        if kind == 1:
            value, name = self.value(shape), f"t{len(self.shapes)}"
            self.shapes[name] = shape
            return f"{name} = {value}"
        if kind == 2:
            mask = f"mask = {self.view(shape)}[:, :, 0] > 0.41"
            return f"{mask}\n{self.view(shape)}[mask] = 0.5 * {self.view(shape)}[mask]"
        if kind == 3:
            points = f"(rows % {shape[0]}, columns % {shape[1]})"
            return f"np.add.at({self.view(shape)}, {points}, 0.1 * {self.view(shape)}[{points}])"
        if kind == 4:
            return f"{self.view(shape)}[-1] = 0.5 * {self.view(shape)}[0]"
        if kind == 5:
            body = "\n".join(self.statement(False) for _ in range(2))
            return f"for _ in range(trips):\n{textwrap.indent(body, '    ')}"
        return "a, b = b, a"


def check_derivatives(step, grid, values, indices, on_device, where):
    """The pull-back and the tangent of all that the step returns."""

    def derivatives(make, points):
        def run(*arrays):
            return step(*(each.copy() for each in arrays), *points, 2)

        results, pull_back = stencilgen.vjp(run, *map(make, values))
        tangents = stencilgen.jvp(run, list(map(make, values)), list(map(make, values[::-1])))[1]
        return *pull_back(tuple(np.cos(each) for each in results)), *tangents

    for got, wanted in zip(derivatives(grid.scatter, on_device), derivatives(np.copy, indices), strict=True):
        np.testing.assert_allclose(gathered(got), wanted, 1e-9, 1e-11, err_msg=where)


def check(seed, backend, with_derivatives):
    rng, ranks = random.Random(seed), Grid((64, 64), 0).size
    parts = rng.choice([(n, ranks // n) for n in range(1, ranks + 1) if ranks % n == 0])
    shape = *(2 * n + rng.randint(3, 9) for n in parts), 3
    grid = Grid(shape, rng.randint(1, 2), rng.random() < 0.3, parts=parts, backend=backend)
    writer = Writer(rng, shape)
    body = [writer.statement(True) for _ in range(4)] + [f"return {', '.join(writer.shapes)}"]
    source = "import numpy as np\n\ndef step(a, b, c, rows, columns, trips):\n"
    source += textwrap.indent("\n".join(body), "    ") + "\n"
    values = np.random.default_rng(seed).random((3, *shape))
    indices = np.random.default_rng(seed).integers(0, 99, (2, 5))
    on_device = [stencilgen.storage.from_array(each, int, backend=backend) for each in indices]
    with imported(source) as module:
        if with_derivatives:
            check_derivatives(
                module.step, grid, values, tuple(indices), on_device, f"{seed}, {grid}\n{source}"
            )
            return True
        program = stencilgen.program(module.step)
        for way in (module.step, program):
            fields, arrays = list(map(grid.scatter, values)), list(values.copy())
            for trips in (2, 1):
                pairs = zip(
                    way(*fields, *on_device, trips), module.step(*arrays, *indices, trips), strict=True
                )
                for got, wanted in pairs:
                    where = f"seed {seed}, {grid}, {way}\n{source}"
                    np.testing.assert_allclose(gathered(got), wanted, 1e-9, 1e-12, err_msg=where, strict=True)
        return "python " not in program.report()


def main(mode, first, count, kind=None):
    with interpreting(mode == "interpreted"):
        backend = "dace:cpu" if mode == "interpreted" else mode
        seeds = range(int(first), int(first) + int(count))
        captured = sum(check(seed, backend, kind == "derivatives") for seed in seeds)
    print(f"{count} agree, {captured} captured whole")


if __name__ == "__main__":
    main(*sys.argv[1:])
