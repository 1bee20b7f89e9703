"""Times the shallow-water example as one rank with many threads, and as many ranks with one thread each.

    python ranks.py --cores 16 --size 2048

The two take turns. The last figure is the speed of the ranks, as a part of the threads' speed.
"""

import argparse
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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options)
    rounds = [(launch(1, options.cores), launch(options.cores, 1)) for _ in range(options.rounds)]
    threads, ranks = map(statistics.median, zip(*rounds, strict=True))
    print(f"a step takes {threads:.3f} ms on threads and {ranks:.3f} ms on ranks: {threads / ranks:.0%}")


if __name__ == "__main__":
    main()
