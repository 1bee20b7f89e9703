"""A stencil and a program to build ahead of time: stencilgen compile heat.py --out heat"""

import functools

import numpy as np

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval

NI, NJ, NK = 40, 30, 10


@gtscript.stencil
def diffuse(q: Field[float], out: Field[float], rate: float):
    """One step of horizontal diffusion."""
    with computation(PARALLEL), interval(...):
        out = q + rate * (q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q)  # noqa: F841


class Model:
    def __init__(self, q, spare):
        self.q, self.spare, self.time = q, spare, 0.0

    @stencilgen.program
    def advance(self, steps, dt):
        """Diffuses in a channel that is periodic along I, and returns the greatest value."""
        for _ in range(steps):
            self.q[0], self.q[-1] = self.q[-2], self.q[1]
            diffuse(self.q, self.spare, 0.5 * dt, origin=(1, 1, 0))
            self.q, self.spare = self.spare, self.q
            self.time += dt
        return self.q[1:-1, 1:-1].max()


def new_field():
    return np.zeros((NI + 2, NJ + 2, NK), order="F")


# A program is built for the shapes and strides of an example call.
advance = functools.partial(Model(new_field(), new_field()).advance, 1, 0.1)
