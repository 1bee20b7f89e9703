"""Two hot bars cool in a plate whose edge is held at 0. It draws heat.png."""

import matplotlib.pyplot as plt
import numpy as np

from stencilgen.gtscript import PARALLEL, Field, computation, interval, stencil


@stencil
def diffuse(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = q + rate * (q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q)  # noqa: F841


q, out = np.zeros((400, 240, 1)), np.zeros((400, 240, 1))
q[80:130, 60:180] = q[170:330, 105:135] = 1.0
for _ in range(500):
    diffuse(q, out, 0.2, origin=(1, 1, 0))
    q, out = out, q
plt.imsave("heat.png", q[:, :, 0].T, cmap="inferno", origin="lower")
