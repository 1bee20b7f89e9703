"""Full-waveform inversion: finds a lens of fast rock from the waves that cross it, with SciPy's L-BFGS.

    python seismic_inversion.py --picture speed.png

The wave equation is plain NumPy, updated in place. `value_and_grad` gives the optimiser its gradient.
"""

import argparse

import numpy as np
import scipy.optimize

import stencilgen

SHOTS, MARGIN = 6, 6


def survey(speed, damping, wavelet, sources, receivers):
    """The traces at the receivers. Each shot is a wave field of its own, along the first axis."""
    before, now = np.zeros_like(sources), np.zeros_like(sources)
    traces = np.zeros((len(wavelet), SHOTS, receivers.shape[1]))
    squared, inner = speed[1:-1, 1:-1] ** 2, np.s_[:, 1:-1, 1:-1]
    for n in range(len(wavelet)):
        around = now[:, 2:, 1:-1] + now[:, :-2, 1:-1] + now[:, 1:-1, 2:] + now[:, 1:-1, :-2]
        pushed = now[inner] - before[inner] + squared * (around - 4.0 * now[inner])
        before[inner] = now[inner] + damping * pushed + wavelet[n] * sources[inner]
        before, now = now, before
        traces[n] = now[:, receivers[0], receivers[1]]
    return traces


def misfit(speed, observed, *setting):
    return 0.5 * ((survey(speed, *setting) - observed) ** 2).sum()


def on_a_ring(size, count):
    angles = 2.0 * np.pi * np.arange(count) / count
    return np.rint(size / 2 + (size / 2 - MARGIN - 2) * np.array([np.cos(angles), np.sin(angles)])).astype(
        int
    )


def make_setting(size):
    """The damping towards the edges, a Ricker wavelet, the sources and the receivers."""
    depth = np.maximum(0.0, MARGIN - np.minimum(np.arange(size - 2), np.arange(size - 2)[::-1])) / MARGIN
    phase = ((np.arange(3 * size) - 20.0) / 7.0) ** 2
    sources = np.zeros((SHOTS, size, size))
    sources[np.arange(SHOTS), *on_a_ring(size, SHOTS)] = 1.0
    damping = 1.0 - 0.3 * np.maximum.outer(depth, depth) ** 2
    return damping, (1.0 - 2.0 * phase) * np.exp(-phase), sources, on_a_ring(size, 48)


def draw(truth, found, misfits, path):
    from matplotlib import pyplot

    figure, (left, middle, right) = pyplot.subplots(1, 3, figsize=(10, 3), layout="constrained")
    for axes, speed, title in ((left, truth, "True speed"), (middle, found, "Found")):
        image = axes.imshow(speed.T, origin="lower", cmap="RdBu_r", vmin=0.44, vmax=0.56)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="cells a step")
    right.semilogy(misfits)
    right.set(title="Misfit", xlabel="evaluation")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--picture", help="a file to draw the speeds in, which needs matplotlib")
    options = parser.parse_args()

    x, y = np.ogrid[0 : 1 : options.size * 1j, 0 : 1 : options.size * 1j]
    lenses = [np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.01) for a, b in ((0.42, 0.56), (0.62, 0.4))]
    truth, setting = 0.5 + 0.05 * lenses[0] - 0.04 * lenses[1], make_setting(options.size)
    observed, both, misfits = survey(truth, *setting), stencilgen.value_and_grad(misfit), []

    def objective(flat):
        value, slope = both(flat.reshape(truth.shape), observed, *setting)
        misfits.append(value)
        return value, slope.ravel()

    start, limits = np.full(truth.size, 0.5), scipy.optimize.Bounds(0.3, 0.7)
    best = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": options.iterations}
    )
    found = best.x.reshape(truth.shape)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth - 0.5)
    print(
        f"the misfit fell to {best.fun / misfits[0]:.1e} of the first, and the speed's error to {error:.2f}"
    )
    if options.picture:
        draw(truth, found, misfits, options.picture)
