"""Temporaries in a region within the domain, as adjoints have them, share loops whatever their reaches."""

import random
from unittest import mock

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.compiler.schedule import choices
from tests.random_stencils.check import imported

HEADER = """\
from stencilgen.gtscript import Field
def definition(a: Field[float], out: Field[float]):
"""


def source(pick):
    """A chain of products of neighbours. In a sweep, the output carries them to the next level."""
    order, names, lines = pick(["PARALLEL", "FORWARD"]), ["a"], []

    def term():
        return f"{pick(names)}[{pick([0, 0, 1, -1])}, {pick([0, 0, 1, -1])}, 0]"

    for name in ("t0", "t1")[pick([0, 1]) :]:
        lines.append(f"{name} = {term()} * {term()} - {term()}")
        names.append(name)
    lines.append(f"out = t1 * {term()} + {term()} * {term()}" + " + out[0, 0, -1]" * (order == "FORWARD"))
    body = "".join(f"        {line}\n" for line in lines)
    return f"{HEADER}    with computation({order}), interval(1, None):\n{body}"


def check(seed):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    knobs = choices.Choices(width=pick([None, 3, 16]), levels=pick([None, 1, 2]), parallel_work=0)
    with imported(source(pick)) as module, mock.patch.object(choices, "DEFAULTS", knobs):
        reference, stencil = (gtscript.stencil(name, module.definition) for name in ("numpy", "dace:cpu"))
        a, d_out = (np.array(each, order=pick("CF")) for each in rng.random((2, 41, 39, 4)))
        placement = {"origin": (3, 3, 0), "domain": (35, 33, 4)}

        def cost(a):
            stencil(a, out := np.zeros_like(a), **placement)
            return (out * d_out).sum()

        found, d_a = stencilgen.grad(cost)(a), np.zeros_like(a)
        origins = dict.fromkeys(("a", "out"), placement["origin"])
        adjoint = reference.freeze(origin=origins, domain=placement["domain"]).adjoint
        adjoint(a=a, d_a=d_a, out=np.zeros_like(a), d_out=d_out.copy())
        np.testing.assert_allclose(found, d_a, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("seed", range(2))
def test_shared_loops_give_the_same_adjoint(seed):
    check(seed)


def test_an_adjoint_computes_its_shares_in_one_loop():
    def cost(q):
        return ((q[2:, 1:-1] - q[:-2, 1:-1]) * (q[1:-1, 2:] - q[1:-1, :-2])).max()

    slope = stencilgen.grad(cost)
    report = stencilgen.program(lambda q: slope(q)).explain(np.ones((32, 32))).full()
    assert report.count("in a region:") == 1 + 2 * 4  # each of the two shares is cleared on four sides
