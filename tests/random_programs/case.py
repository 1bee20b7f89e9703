"""A random case: a module with a model, its step, and the calls to make.

The module runs with the globals `world`, `xp`, `BACKEND` and `program`, which `world.py` supplies.
"""

import random
from dataclasses import dataclass

from tests.random_programs import blocks, boxes, changes
from tests.random_programs.reduce import without_unused
from tests.random_programs.scope import Draft, Scope
from tests.random_programs.signatures import signatures

_FAMILIES = (
    ("self.a", "self.b"),
    ("self.c", "self.grid.terrain.height"),
    ("self.now.u", "self.next.u"),
    ("self.current", "self.now.v", "self.next.v"),
    ("self.tracers[0]", "self.tracers[-1]"),
    ("self.named['p']", "self.named['t']"),
)
_VIEWS = (("self.west", "self.east"), ("self.even", "self.odd"), ("self.west", "self.even", "self.flipped"))

_MODULE = """\
import contextlib
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from stencilgen import callback, gtscript, storage
from stencilgen.gtscript import IJ, Field, K

{stencils}

@dataclass
class Config:
    enabled: bool = {enabled}
    scheme: str = {scheme!r}
    damping: float = 0.625

class State:
    def __init__(self, name):
        self.u = world.field(name + ' u')
        self.v = world.field(name + ' v')

class Counting:
    def __init__(self, model):
        self.model = model

    def __enter__(self):
        self.model.calls += 1
        return self.model.dt

    def __exit__(self, kind, error, trace):
        if self.model.config.enabled:
            self.model.time += 0.5
            return kind is ZeroDivisionError

@contextlib.contextmanager
def section(model, is_on):
    if is_on:
        model.calls += 1
    try:
        yield model.half_dt
    finally:
        if is_on:
            model.offset += 1

def look(model, array, number):
    world.log(array, number, model.time)

def flip(array):
    array[1:-1] *= -0.5

callback(look, reads=lambda model, array, number: [array])
callback(flip)

def marked(iterable):
    yield from iterable

def through(stencil, *args, **kwargs):
    args = list(args)
    for at, each in enumerate(args):
        try:
            args[at] = each.inner
        except AttributeError:
            pass
    stencil(*args, **kwargs)

{functions}

class Model:
    def __init__(self):
        self.config = Config()
        self.dt = 0.4
        self.rate = 0.5
        self.time = 0.0
        self.steps = {steps}
        self.calls = 0
        self.divisor = 2
        self.offset = np.int64(3)
        self.single = np.float32(0.7)
        self.peak = 0.0
        self.total = 0.0
        self.extra = None
        self.history = []
        self.a = world.field('a')
        self.b = world.field('b')
        self.c = world.field('c')
        self.now = State('now')
        self.next = State('next')
        self.grid = SimpleNamespace(terrain=SimpleNamespace(height=world.field('height')))
        self.tracers = [world.field('vapour'), world.field('ice')]
        self.named = dict(p=world.field('p'), t=world.field('t'))
        self.base = world.field('base', shape=({ni} + 1, {nj}, 2 * {nk}))
        self.west = self.base[:-1, :, :{nk}]
        self.east = self.base[1:, :, :{nk}]
        self.even = self.base[1:, :, 0::2]
        self.odd = self.base[1:, :, 1::2]
        self.flipped = self.base[:-1, ::-1, {nk}:]
        self.work = world.scratch(world.field('work'))
        self.spare = world.scratch(world.field('spare'))
        self.surface = world.field('surface', axes='IJ')
        self.rain = world.field('rain', axes='IJ')
        self.profile = world.field('profile', axes='K')
        self.narrow = world.field('narrow', dtype=np.float32)
        self.landing = world.field('landing')
        self.jump = world.field('jump', dtype=np.int64)
{frozen}

    @property
    def current(self):
        return self.now.u

    @property
    def half_dt(self):
        return self.dt / 2

{methods}

def calls(self):
{calls}
"""


@dataclass(frozen=True)
class Case:
    seed: int
    source: str
    shape: tuple
    layout: str
    exact: bool
    tolerance: float = 1e-9
    """Unless it is exact, as a part of an array's largest value."""


def generate(seed, frameworks=True):
    rng = random.Random(seed)
    # The last is large enough for several tiles and threads.
    (domain,) = rng.choices([(8, 7, 6), (9, 8, 7), (19, 7, 6), (70, 37, 9)], [12, 4, 3, 1])
    draft = Draft(
        rng,
        domain,
        lowest_level=rng.choice((0, 0, 1)),
        exact=rng.random() < 0.85,
        callbacks=rng.random() < 1 / 3,
        statements_left=rng.randint(5, 12),
        frameworks=frameworks and seed % 2 == 1,
    )
    scope = _step_scope(draft)
    body = blocks.block(scope, draft.statements_left)
    body += [f"return {blocks.result(scope)}"] * scope.chance(0.4)
    (way,) = rng.choices(["bound", "decorated", "unbound"], [4, 1, 1])
    draft.methods += ["@program"] * (way == "decorated")
    draft.methods += ["def step(self, amount, trips, given):", *blocks.indented(body)]
    ni, nj, nk = shape = boxes.sizes(draft.whole)
    decorator = f"@gtscript.stencil(backend=BACKEND, strict={draft.exact})\n"
    source = _MODULE.format(
        stencils="\n".join(decorator + signature.source for signature in signatures().values()),
        enabled=scope.chance(0.5),
        scheme=scope.pick("upwind", "centred"),
        steps=scope.pick(1, 2, 3),
        functions="\n".join(draft.functions),
        frozen="\n".join(blocks.indented(blocks.indented(draft.frozen))),
        methods="\n".join(blocks.indented(draft.methods)),
        calls="\n".join(blocks.indented(_calls(scope, way))),
        ni=ni,
        nj=nj,
        nk=nk,
    )
    layout = scope.pick("storage", "storage", "KJI", "KJI", "IJK", "mixed")
    return Case(seed, without_unused(source), shape, layout, draft.exact)


def _step_scope(draft):
    """A few arrays only, so that statements depend on each other."""
    rng = draft.rng
    arrays = [name for family in rng.sample(_FAMILIES, 2) for name in family]
    arrays += rng.choice(_VIEWS) if rng.random() < 0.25 else ()
    arrays += ["given"] * (rng.random() < 0.3)
    scratch = ["self.work", "self.spare"][: rng.choice((0, 1, 1, 2))]
    defined = dict.fromkeys(arrays, draft.whole) | dict.fromkeys(scratch)
    return Scope(draft, defined, set(scratch), numbers=["amount"], counters=["trips"])


def _calls(scope, way):
    """The body of a generator that changes the model, and yields each callable with its arguments."""
    source = "\n".join(scope.draft.methods + scope.draft.functions)
    step = {"bound": "program(self.step)", "decorated": "self.step", "unbound": "program(Model.step)"}[way]
    lines = [f"step = {step}", "given = world.field('given')"]
    # Each of these may cost a build.
    restructured = scope.rng.sample(range(1, 6), scope.pick(0, 1, 1, 2))
    for call, trips in enumerate(scope.rng.sample([0, 1, 2, 3, 4, 5], 6)):
        if call:
            lines += ["world.stir()"] * scope.chance(0.7)
            lines += [f"self.steps = {scope.rng.randrange(6)}"] * scope.chance(0.6)
            lines += [changes.new_number(scope, source)] * scope.chance(0.6)
            lines += [changes.new_contents(scope)] * scope.chance(0.2)
        if call in restructured:
            aliases = [f"given = {name}" for name in scope.defined if name.startswith("self.")]
            aliases = [line for line in aliases if line.removeprefix("given = ") not in scope.scratch]
            is_aliased = "given" in scope.defined and scope.chance(0.4)
            lines.append(scope.pick(*aliases) if is_aliased else changes.new_structure(scope, source))
        lines.append(
            f"yield step, ({'self, ' * (way == 'unbound')}{scope.pick(0.1, 0.5, 0.8)}, {trips}, given)"
        )
    return lines
