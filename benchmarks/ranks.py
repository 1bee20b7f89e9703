"""Times a model as one rank with many threads, and as many ranks with one thread each.

    python ranks.py --cores 16 --size 2048
    python ranks.py --code multigrid --size 1024

The model is the shallow-water example, or one of array_codes.py. For those, the threads work on plain arrays.
The two take turns. The last figure is the speed of the ranks, as a part of the threads' speed.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
STEPS = 10


def measure(options):
    from shallow_water import Basin

    basin, times = Basin(options.size, options.levels, options.walls), []
    for _ in range(8):
        basin.h[0, 0, 0]  # which all ranks wait for
        start = time.perf_counter()
        basin.advance(STEPS)
        basin.h[0, 0, 0]
        times.append((time.perf_counter() - start) / STEPS)
    if basin.grid.rank == 0:
        print(statistics.median(times[1:]) * 1e3)


def measure_code(options):
    """Prints the least time of a call, since the machine may be shared."""
    from array_codes import CODES

    import stencilgen

    code, times = CODES[options.code], []
    given, program = code.arguments(options.size), stencilgen.program(code.function)
    grid = stencilgen.Grid(given[0].shape[:2], halo=2)
    spread = grid.scatter if grid.size > 1 else copy.copy
    arguments = [spread(each) if each.shape[:2] == grid.shape else each.copy() for each in given]
    for _ in range(options.calls):
        for argument, values in zip(arguments, given, strict=True):
            argument[...] = values
        grid.comm.Barrier()
        start = time.perf_counter()
        program(*arguments)
        times.append(time.perf_counter() - start)
    if grid.rank == 0:
        print(min(times) * 1e3)


def launch(ranks, threads):
    # Open MPI would not count a core's second hardware thread, which OpenMP does.
    binding = ["--use-hwthread-cpus", "--bind-to", "hwthread" if threads == 1 else "none"]
    command = ["mpirun", "-n", str(ranks), *binding, sys.executable]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return float(subprocess.check_output([*command, *sys.argv, "--measure"], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--size", type=int, default=768)
    parser.add_argument("--levels", type=int, default=32)
    parser.add_argument("--walls", action="store_true")
    parser.add_argument("--code")
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure_code(options) if options.code else measure(options)
    rounds = [(launch(1, options.cores), launch(options.cores, 1)) for _ in range(options.rounds)]
    threads, ranks = map(min if options.code else statistics.median, zip(*rounds, strict=True))
    unit = "call" if options.code else "step"
    print(f"a {unit} takes {threads:.3f} ms on threads and {ranks:.3f} ms on ranks: {threads / ranks:.0%}")


if __name__ == "__main__":
    main()
