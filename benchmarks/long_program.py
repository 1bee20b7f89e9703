"""Times the start of a generated program of many distinct stencils, each figure in a fresh process.

    python long_program.py --stencils 300 --calls 10

cold plan   `program.plan()` from an empty cache: capture and planning
cold call   the first call from an empty cache. The C++ compiler runs in child processes, so "own CPU" leaves
            it out. NVRTC runs in the process itself, and counts as own
warm start  from the first import to the end of the first call, with the cache that the cold call left
"""

import argparse
import importlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIELDS, STENCILS_PER_PHASE, HALO = 20, 10, 3
MODULE = "generated_model"

_PARALLEL = "    with computation(PARALLEL), interval(...):\n"
BODIES = (
    _PARALLEL + "        out = {a} * q + {b} * r + {c}",
    _PARALLEL + "        out = {a} * out + {b} * q * min(abs(r), 1.0) + rate * {c}",
    _PARALLEL + "        out = {a} * (q[{i}, 0, 0] + q[0, {j}, 0]) - {b} * r + {c}",
    _PARALLEL
    + """\
        flux = {a} * (q[{i}, 0, 0] - q) * min(abs(r), 1.0)
        out = 0.5 * q + {b} * (flux[0, {j}, 0] - flux) + {c}""",
    _PARALLEL
    + """\
        if q > r:
            out = {a} * out + {b} * (q - r) + {c}
        else:
            out = {a} * out + rate * (r - q) + {c}""",
    _PARALLEL
    + """\
        out = {a} * q[{i}, {j}, 0] + {b} * r + {c}
        with horizontal(region[I[0], :]):
            out = q""",
    """\
    with computation(PARALLEL):
        with interval(0, 1):
            out = q + {c}
        with interval(1, -1):
            out = {a} * (q[0, 0, 1] - q[0, 0, -1]) + {b} * r
        with interval(-1, None):
            out = r""",
    """\
    with computation(FORWARD):
        with interval(0, 1):
            out = q + {c}
        with interval(1, None):
            out = {a} * out[0, 0, -1] + {b} * (q - r[{i}, 0, 0])""",
    """\
    with computation(FORWARD):
        with interval(0, 1):
            upper = {a}
            right = q + {c}
        with interval(1, None):
            upper = 1.0 / (3.0 + abs(r) - upper[0, 0, -1])
            right = (q - {b} * right[0, 0, -1]) * upper
    with computation(BACKWARD):
        with interval(-1, None):
            out = right
        with interval(0, -1):
            out = right - upper * out[0, 0, 1]""",
)
_HEADER = f"""\
import os

import numpy as np

from stencilgen import gtscript, storage
from stencilgen.gtscript import Field

BACKEND, ORIGIN = os.environ["STENCILGEN_BACKEND"], ({HALO}, {HALO}, 0)
"""
_MODEL = f"""\
class Model:
    def __init__(self, domain):
        self.domain, self.rate = domain, 0.25
        rng, shape = np.random.default_rng(0), (domain[0] + {2 * HALO}, domain[1] + {2 * HALO}, domain[2])
        self.fields = [storage.from_array(rng.random(shape), aligned_index=ORIGIN) for _ in range({FIELDS})]
        origins = dict.fromkeys(("q", "r", "out"), ORIGIN)"""


def _stencil(number, rng):
    a, b = (round(rng.uniform(0.1, 0.4), 3) for _ in range(2))
    i, j = (rng.choice((-1, 1)) for _ in range(2))
    body = rng.choice(BODIES).format(a=a, b=b, c=(number + 1) / 1024, i=i, j=j)
    parameters = "q: Field[float], r: Field[float], out: Field[float], rate: float"
    return f"@gtscript.stencil(backend=BACKEND)\ndef stencil_{number}({parameters}):\n{body}\n"


def _operands(count, rng):
    """Overwrites only what has been read, so that the optimiser finds little dead work."""
    unread = []
    for _ in range(count):
        q = unread[0] if len(unread) > 3 else rng.randrange(FIELDS)
        r = unread[-1] if unread and rng.random() < 0.6 else rng.randrange(FIELDS)
        out = rng.choice([n for n in range(FIELDS) if n not in (q, r, *unread)])
        unread = [*(n for n in unread if n not in (q, r)), out]
        yield f"q=self.fields[{q}], r=self.fields[{r}], out=self.fields[{out}], rate=self.rate"


def module_source(count, calls):
    """Every other stencil is frozen."""
    rng = random.Random(0)
    lines = [_HEADER, *(_stencil(n, rng) for n in range(count)), _MODEL]
    lines += [
        f"        self.frozen_{n} = stencil_{n}.freeze(origin=origins, domain=domain)"
        for n in range(1, count, 2)
    ]
    for n, operands in enumerate(_operands(count, rng)):
        if n % STENCILS_PER_PHASE == 0:
            lines.append(f"\n    def phase_{n // STENCILS_PER_PHASE}(self):")
        plain = f"stencil_{n}({operands}, origin=ORIGIN, domain=self.domain)"
        lines.append(f"        self.frozen_{n}({operands})" if n % 2 else f"        {plain}")
    lines.append("\n    def all_phases(self):")
    lines += [f"        self.phase_{n}()" for n in range(math.ceil(count / STENCILS_PER_PHASE))]
    lines += ["\n    def step(self):", *["        self.all_phases()"] * calls]
    return "\n".join(lines) + "\n"


def measure(task, domain):
    """Seconds by stage. Nothing heavy is imported before this."""
    seconds = {}

    def timed(stage, action):
        start = time.perf_counter()
        result = action()
        seconds[stage] = time.perf_counter() - start
        return result

    stencilgen = timed("import", lambda: importlib.import_module("stencilgen"))
    model = timed("define", lambda: importlib.import_module(MODULE).Model(domain))
    if task == "plan":
        timed("plan", lambda: stencilgen.program(model.step).plan())
        return seconds

    def first_call():
        step = stencilgen.program(model.step) if task == "call" else model.step
        step()
        return step

    before = os.times()
    step = timed("first call", first_call)
    user, system, children_user, children_system, _ = (b - a for a, b in zip(before, os.times(), strict=True))
    checksum = [float(abs(array).sum()) for array in model.fields]
    timed("next call", step)
    return seconds | {"own": user + system, "children": children_user + children_system, "checksum": checksum}


def in_fresh_process(task, backend, options, folder, cache):
    settings = {"STENCILGEN_BACKEND": backend, "STENCILGEN_CACHE": str(folder / cache)}
    command = [sys.executable, __file__, "--domain", options.domain, "--measure", task, str(folder)]
    return json.loads(subprocess.check_output(command, env=os.environ | settings).splitlines()[-1])


def report(options, folder):
    """Returns the exit status."""
    (folder / f"{MODULE}.py").write_text(module_source(options.stencils, options.calls))
    calls = options.stencils * options.calls
    print(f"{options.stencils} stencils in {calls} calls, on {options.domain} with {options.backend}")
    plan = in_fresh_process("plan", options.backend, options, folder, "plan_cache")
    print(f"cold plan:  {plan['plan']:7.2f} s", flush=True)
    if options.plan_only:
        return 0
    cold = in_fresh_process("call", options.backend, options, folder, "call_cache")
    shares = f"own CPU {cold['own']:.2f} s, child processes' CPU {cold['children']:.2f} s"
    print(f"cold call:  {cold['first call']:7.2f} s ({shares})", flush=True)
    warm = in_fresh_process("call", options.backend, options, folder, "call_cache")
    stages = {stage: warm[stage] for stage in ("import", "define", "first call")}
    shares = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in stages.items())
    print(f"warm start: {sum(stages.values()):7.2f} s ({shares})")
    print(f"next call:  {warm['next call'] * 1e3:7.2f} ms", flush=True)
    expected = in_fresh_process("undecorated", "numpy", options, folder, "call_cache")["checksum"]
    pairs = [pair for run in (cold, warm) for pair in zip(run["checksum"], expected, strict=True)]
    agree = all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs)
    print(f"{'results agree with' if agree else 'RESULTS DIFFER from'} the undecorated step on numpy")
    return int(not agree)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="dace:cpu")
    parser.add_argument("--stencils", type=int, default=300)
    parser.add_argument("--calls", type=int, default=1, help="calls of each stencil in one step")
    parser.add_argument("--domain", default="24x24x16")
    parser.add_argument("--plan-only", action="store_true", help="stop before anything is compiled")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        task, folder = options.measure
        sys.path.insert(0, folder)
        print(json.dumps(measure(task, tuple(map(int, options.domain.split("x"))))))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        return report(options, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
