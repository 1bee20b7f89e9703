"""Times a program from a bundle, called from C, against the same program from Python, in turns.

    python program_from_c.py dace:gpu --domain 384x384x80

A ratio is C's time over Python's: the median, over the rounds, of that within one round.
It exits with 1 if the results differ, or if a ratio is above `--at-most`.
"""

import argparse
import ctypes
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import stencilgen
from stencilgen import boundaries, gtscript, storage
from stencilgen.gtscript import BACKWARD, FORWARD, PARALLEL, Field, computation, interval

HOST = """
#include "model.h"

static model_advance_state state;

int create(void) { return model_advance_create(&state); }
int advance(int64_t steps, double* peak) { return model_advance(&state, steps, peak STREAM); }
"""


def diffuse(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        lap = q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q
        out = q - rate * (lap[1, 0, 0] + lap[-1, 0, 0] + lap[0, 1, 0] + lap[0, -1, 0] - 4.0 * lap)  # noqa: F841


def mix(q: Field[float], rate: float):
    with computation(FORWARD), interval(1, None):
        q += rate * (q[0, 0, -1] - q)
    with computation(BACKWARD), interval(0, -1):
        q += rate * (q[0, 0, 1] - q)


class Model:
    """Its fields are zeros until its source heats them, so the bundle holds no values."""

    def __init__(self, backend, domain):
        shape = domain[0] + 4, domain[1] + 4, domain[2]
        self.q, self.spare = (
            storage.zeros(shape, backend=backend, aligned_index=(2, 2, 0)) for _ in range(2)
        )
        self.diffuse, self.mix = (gtscript.stencil(backend, each) for each in (diffuse, mix))
        self.dt = 0.01

    @stencilgen.program
    def advance(self, steps):
        for _ in range(steps):
            self.q[3:6, 3:6, 0] = 1.0
            boundaries.periodic(self.q, 2)
            self.diffuse(self.q, self.spare, self.dt, origin=(2, 2, 0))
            self.q, self.spare = self.spare, self.q
            self.mix(self.q, self.dt)
        return self.q[2:-2, 2:-2].max()


def from_c(model, backend, folder):
    """A function like `model.advance`, which has a C function call the bundle."""
    stencilgen.compile({"advance": functools.partial(model.advance, 1)}, folder / "model")
    (folder / "host.c").write_text(HOST)
    flags = ["-Imodel/include", "-Lmodel/lib", f"-Wl,-rpath,{folder}/model/lib", "-lmodel"]
    flags.append("-DSTREAM=" + ",NULL" * ("gpu" in backend))
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "host.c", *flags, "-o", "host.so"], cwd=folder, check=True
    )
    host, peak = ctypes.CDLL(str(folder / "host.so")), ctypes.c_double()
    assert host.create() == 0

    def advance(steps):
        assert host.advance(ctypes.c_int64(steps), ctypes.byref(peak)) == 0
        return peak.value

    return advance


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("backend")
    parser.add_argument("--domain", default="384x384x80")
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 20], help="in one call")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--at-most", type=float, default=1.03)
    options, holds = parser.parse_args(), True
    model = Model(options.backend, tuple(map(int, options.domain.split("x"))))
    with tempfile.TemporaryDirectory() as folder:
        calls = model.advance, from_c(model, options.backend, Path(folder))
        for steps in options.steps:
            times, peaks = ([], []), ([], [])
            for number in range(options.rounds + 2):
                for n in (number % 2, 1 - number % 2):
                    start = time.perf_counter()
                    peaks[n].append(float(calls[n](steps)))  # which waits for the GPU
                    times[n].append(time.perf_counter() - start)
            python, c = (each[2:] for each in times)
            ratio, agrees = statistics.median(np.divide(c, python)), np.allclose(*peaks, rtol=1e-12)
            verdict = "" if agrees else ", RESULTS DIFFER"
            milliseconds = statistics.median(python) * 1e3
            print(f"{steps} steps: {milliseconds:.4f} ms from Python, ratio {ratio:.3f}{verdict}")
            holds &= agrees and ratio <= options.at_most
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
