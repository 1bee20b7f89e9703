"""A model whose step is compiled whole. It prints the launch plan, and the statement that stays in Python."""

import logging

import numpy as np

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval


@gtscript.stencil
def find_flux(q: Field[float], flux: Field[float]):
    with computation(PARALLEL), interval(...):
        flux = 0.25 * (q[-1, 0, 0] ** 2 + q**2) - 0.5 * (q - q[-1, 0, 0])  # noqa: F841


@gtscript.stencil
def update(q: Field[float], flux: Field[float], out: Field[float], dt: float):
    with computation(PARALLEL), interval(...):
        out = q - dt * (flux[1, 0, 0] - flux)  # noqa: F841


class Model:
    def __init__(self, q):
        self.q, self.next, self.time = q, q.copy(), 0.0
        self.flux = stencilgen.scratch(np.zeros_like(q))

    @stencilgen.program
    def step(self, substeps):
        logging.info("stepping from %s", self.time)
        dt = min(1.0, 0.2 / float(abs(self.q).max()))
        for _ in range(substeps):
            find_flux(self.q, self.flux, origin=(1, 1, 0))
            update(self.q, self.flux, self.next, dt, origin=(2, 2, 0))
            self.q, self.next = self.next, self.q
            self.time += dt


if __name__ == "__main__":
    model = Model(np.random.default_rng(0).random((68, 68, 20)))
    for _ in range(10):
        model.step(5)
    print(model.step.report())
    print(f"t = {model.time:.3f}, q between {model.q[2:-2, 2:].min():.3f} and {model.q[2:-2, 2:].max():.3f}")
