"""4D-Var: finds the first state of a shallow-water run from a few noisy gauges of its later height.

    python assimilation.py --picture analysis.png

The model is a pair of stencils. The gradient of the misfit is the adjoint of the whole run.
"""

import argparse

import numpy as np
import scipy.ndimage
import scipy.optimize

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval

GRAVITY, DEPTH, STEP, NOISE, SPREAD = 9.81, 10.0, 0.04, 0.002, 0.2
"""`STEP` is in seconds for each metre of a cell. The last two are the errors of a gauge and of a guess."""


@gtscript.stencil
def continuity(h: Field[float], u: Field[float], v: Field[float], h_next: Field[float]):
    with computation(PARALLEL), interval(...):
        flux_x = (DEPTH + 0.5 * (h + h[-1, 0, 0])) * u
        flux_y = (DEPTH + 0.5 * (h + h[0, -1, 0])) * v
        h_next = h - STEP * (flux_x[1, 0, 0] - flux_x + flux_y[0, 1, 0] - flux_y)  # noqa: F841


@gtscript.stencil
def momentum(h: Field[float], u: Field[float], v: Field[float]):
    with computation(PARALLEL), interval(...):
        u -= STEP * GRAVITY * (h - h[-1, 0, 0])
        v -= STEP * GRAVITY * (h - h[0, -1, 0])


def forecast(start, gauges, steps):
    """What the gauges read at each step. The water starts at rest, and the sea round it stays level."""
    h, h_next, u, v = start.copy(), np.zeros_like(start), np.zeros_like(start), np.zeros_like(start)
    readings, inner = np.zeros((steps, gauges.shape[1])), (h.shape[0] - 2, h.shape[1] - 2, 1)
    for n in range(steps):
        momentum(h, u, v, origin=(1, 1, 0), domain=inner)
        continuity(h, u, v, h_next, origin=(1, 1, 0), domain=inner)
        h, h_next = h_next, h
        readings[n] = h[gauges[0], gauges[1], 0]
    return readings


def misfit(start, gauges, observed):
    return 0.5 * (((forecast(start, gauges, len(observed)) - observed) / NOISE) ** 2).sum()


def correlated(control):
    """The square root of the guess's covariance, which is its own transpose."""
    return 10.0 * SPREAD * scipy.ndimage.gaussian_filter(control, (2.0, 2.0, 0.0), mode="constant")


def draw(truth, analysis, gauges, path):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(7.5, 3.2), layout="constrained")
    for axes, height, title in zip(panels, (truth, analysis), ("True first state", "Analysis"), strict=True):
        image = axes.imshow(height[:, :, 0].T, origin="lower", cmap="RdBu_r", vmin=-1, vmax=1)
        axes.plot(*gauges, "k.", markersize=3)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="height, m")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=40)
    parser.add_argument("--picture", help="a file to draw the heights in, which needs matplotlib")
    options = parser.parse_args()

    size, numbers = options.size, np.random.default_rng(0)
    x, y, _ = np.ogrid[0 : 1 : size * 1j, 0 : 1 : size * 1j, 0:1]
    mounds = [np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.008) for a, b in ((0.35, 0.6), (0.65, 0.4))]
    truth, gauges = mounds[0] - 0.7 * mounds[1], numbers.integers(2, size - 2, (2, 30))
    observed = stencilgen.program(forecast)(truth, gauges, 2 * size)
    observed += NOISE * numbers.standard_normal(observed.shape)
    both = stencilgen.value_and_grad(misfit)

    def objective(control):
        value, slope = both(correlated(control.reshape(truth.shape)), gauges, observed)
        return value + 0.5 * control @ control, correlated(slope).ravel() + control

    best = scipy.optimize.minimize(
        objective, np.zeros(truth.size), jac=True, method="L-BFGS-B", options={"maxiter": options.iterations}
    )
    analysis = correlated(best.x.reshape(truth.shape))
    error = np.linalg.norm(analysis - truth) / np.linalg.norm(truth)
    print(f"from {gauges.shape[1]} gauges, the first state's error fell to {error:.2f} of the guess's")
    if options.picture:
        draw(truth, analysis, gauges, options.picture)
