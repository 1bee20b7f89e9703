"""The density current of Straka et al. (1993): a cold bubble falls, and spreads along the ground.

    python density_current.py --picture theta.png

The model is benchmarks/density_current.py. Its whole step runs as one program.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import stencilgen

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
from density_current import REFERENCE, Model, run, summary

SECONDS = 900.0
UNITS = {"front": "m", "theta": "K", "u": "m/s", "w": "m/s"}
PROVENANCE = """The published figures are for a 25 m grid. They are those of Tables IV and V, as other models'
test suites quote them; the paper itself was not consulted."""


def draw(theta, spacing, path):
    from matplotlib import pyplot

    x, z = ((np.arange(size) + 0.5) * spacing / 1e3 for size in theta.shape)
    levels = np.arange(-9.5, 0.0)
    figure, axes = pyplot.subplots(figsize=(9, 2.7), layout="constrained")
    colours = axes.contourf(x, z, theta.T, levels, cmap="Blues_r", extend="min")
    axes.contour(x, z, theta.T, levels, colors="black", linewidths=0.4, linestyles="solid")
    axes.plot(REFERENCE["front"][0] / 1e3, 0, "r^", clip_on=False, zorder=3, label="the published front")
    axes.set(xlim=(0, 19.2), ylim=(0, 4.8), aspect="equal", xlabel="x, km", ylabel="z, km")
    axes.set_title(f"Potential temperature after {SECONDS:.0f} s, on a {spacing:.0f} m grid")
    axes.legend(frameon=False)
    figure.colorbar(colours, label="departure, K", ticks=range(-9, 0, 2), shrink=0.85, pad=0.02)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--levels", type=int, default=128, help="in 6.4 km, so 256 give a 25 m grid")
    parser.add_argument("--picture", help="a file to draw the contours in, which needs matplotlib")
    options = parser.parse_args()

    model = Model(backend=None, shape=(4 * options.levels, 1, options.levels))
    fields = run(model, stencilgen.program, SECONDS)

    print(f"{'':16}{f'at {model.spacing:.0f} m':>10}{'published':>11}")
    for name, ours in summary(fields, model.spacing).items():
        print(f"{name:11}{UNITS[name.partition('_')[0]]:5}{ours:10.2f}{REFERENCE[name][0]:11.2f}")
    print(PROVENANCE)
    if options.picture:
        draw(fields["theta"][:, 0], model.spacing, options.picture)
