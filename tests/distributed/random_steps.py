# ruff: noqa: F821, F841
"""Random programs on a grid, against the same statements on whole arrays. Ranks are not asked to be alike.

mpirun -n 4 python -m tests.distributed.random_steps BACKEND FIRST_SEED COUNT
"""

import functools
import random
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import Field
from tests.distributed.oracle import field_of, random_grid, require_equal, wrap
from tests.random_stencils.check import imported

HALO, LEVELS, NAMES = 2, 3, ("m.a", "m.b", "m.c", "m.d")


def cross(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 0.3 * src[1, 0, 0] + 0.2 * src[-1, 0, 0] + 0.4 * src[0, 1, 0] + 0.1 * src[0, -1, 0]


def skewed(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(1, None):
        out = 0.5 * out + 0.25 * (src[-2, 1, -1] + src[0, -2, 0])


def edged(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = src[-1, -1, 0]
        with horizontal(region[I[0], :], region[:, J[-1]]):
            out = 0.5 * src[2, 0, 0]


def blend(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 0.75 * out + 0.25 * src


STENCILS = (cross, skewed, edged, blend)
_COPIES = (
    "{0}[...] = {1}",
    "{0}[1:, :-1] = {1}[:-1, 1:]",
    "{0}.padded[:2] = {0}.padded[3:1:-1]",
    "{0}.padded[:, -2:] = {1}.padded[:, -3:-2]",
    "{0}[::2, 1, 1:] = m.number",
    "{0}[:, :, 0] = {1}[:, :, 2]",
)


def statements(rng, depth, in_loop=False):
    for _ in range(rng.randint(2, 4 if depth else 7)):
        names, kind = rng.sample(NAMES, 2), rng.choices(range(9), [10, 4, 3, 2, 2, 2, 1, 1, in_loop])[0]
        if kind == 0:
            yield f"m.{rng.choice(STENCILS).__name__}({', '.join(names)})"
        elif kind == 1:
            yield "{0}, {1} = {1}, {0}".format(*names)
        elif kind == 2:
            yield rng.choice(_COPIES).format(*names)
        elif kind == 3:
            yield f"m.number = float({names[0]}{rng.choice(['.max()', '[1:, 0].min()', '[1, 2, 0]'])})"
        elif kind in (4, 5) and depth < 2:
            tests = ["m.flag", "m.number > 0.6", f"{names[0]}.max() > 0.8"]
            yield "for _ in range(m.trips):" if kind == 4 else f"if {rng.choice(tests)}:"
            yield from (f"    {line}" for line in statements(rng, depth + 1, in_loop or kind == 4))
        elif kind == 6:
            yield f"m.poke({names[0]})"
        elif kind == 8:
            yield f"if {names[0]}.min() > 0.1: break"
        else:
            yield "if m.is_first: m.note('only one rank is in Python here')"


class Whole:
    """A field's stand-in. Its periodic halo is filled after every write."""

    def __init__(self, grid, padded, view=None):
        self.grid, self.array = grid, padded
        self.view = padded[HALO:-HALO, HALO:-HALO] if view is None else view
        self.max, self.min = self.view.max, self.view.min

    @property
    def padded(self):
        return Whole(self.grid, self.array, self.array)

    def __getitem__(self, key):
        return self.view[key]

    def __setitem__(self, key, value):
        self.view[key] = getattr(value, "view", None) if isinstance(value, Whole) else value
        wrap(self.grid, self.array)


@functools.cache
def built(definition, backend):
    return gtscript.stencil(backend, definition, strict=True)


def models(grid, seed):
    def on_whole(definition, src, out):
        built(definition, "numpy")(src.array, out.array, origin=(HALO, HALO, 0), domain=grid.shape)
        wrap(grid, out.array)

    def poke(field):
        if grid.rank == 0:
            field.local[0, 0] = 0.125

    shape = (grid.shape[0] + 2 * HALO, grid.shape[1] + 2 * HALO, LEVELS)
    arrays = dict(zip("abcd", np.random.default_rng(seed).random((4, *shape)), strict=True))
    common = {"number": 0.5, "note": repr, "is_first": grid.rank == 0}
    shared = {name: field_of(grid, wrap(grid, array)) for name, array in arrays.items()}
    shared |= {each.__name__: built(each, grid.backend) for each in STENCILS}
    whole = {name: Whole(grid, array) for name, array in arrays.items()}
    whole |= {each.__name__: functools.partial(on_whole, each) for each in STENCILS}
    whole["poke"] = lambda field: field.__setitem__((0, 0), 0.125)
    return SimpleNamespace(**common, **shared, poke=poke), SimpleNamespace(**common, **whole)


def check(seed, grid):
    rng = random.Random(seed)
    source = "def step(m):\n" + textwrap.indent("\n".join(statements(rng, 0)), "    ") + "\n"
    shared, whole = models(grid, seed)
    with imported(source) as module:
        program = module.step if grid.backend == "numpy" else stencilgen.program(module.step)
        for _ in range(4):
            settings, extra = {"trips": rng.randint(0, 3), "flag": rng.random() < 0.5}, rng.choice("abcd....")
            for function, model in ((program, shared), (module.step, whole)):
                vars(model).update(settings)
                function(model)
                if extra != ".":
                    model.poke(getattr(model, extra))
            assert shared.number == whole.number, source
            for name in "abcd":
                require_equal(
                    f"{name}, seed {seed}\n{source}", getattr(shared, name), getattr(whole, name).array
                )
        return "send " in program.report() if program is not module.step else 0


def main(backend, first, count):
    planned = 0
    for seed in range(first, first + count):
        # Programs on one grid share their kernels.
        rng = random.Random(seed if backend == "numpy" else seed // 20)
        planned += check(seed, random_grid(rng, LEVELS, (HALO, HALO), backend, (4, 7)))
    if MPI.COMM_WORLD.rank == 0:
        print(f"{count} agree, {planned} with messages in a plan")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
