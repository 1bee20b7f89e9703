"""A program on a grid, in a bundle whose host has MPI."""

import functools
import re
import runpy
import subprocess

import numpy as np
import pytest

import stencilgen
from stencilgen.errors import ArgumentError, CaptureError
from stencilgen.runtime import cuda
from tests.aot.conftest import FORTRAN, HERE, ROOT, C, link, needs, run
from tests.distributed.ranks import environment

EXAMPLE = ROOT / "examples/bundle_mpi"


@functools.cache
def has_mpi_headers():
    """A system may have MPI's wrappers without them."""
    check = "echo '#include <mpi.h>' | mpicc -E -x c -"
    return subprocess.run(check, shell=True, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def folder(built):
    return built("plume", EXAMPLE / "plume.py", ranks=(1, 2))


@pytest.fixture(scope="module")
def new_model():
    """Makes models whose `advance` runs stencil by stencil, on one rank."""
    kind = runpy.run_path(str(EXAMPLE / "plume.py"))["Plume"]
    kind.advance = kind.advance.__wrapped__
    return kind


def launched(ranks, compiler, source, folder, cwd):
    if not has_mpi_headers():
        pytest.skip("needs the headers of mpicc")
    program = link(compiler, source, [folder], cwd)
    return run(["timeout", "200", "mpirun", "-n", str(ranks), program], cwd, **environment())


@needs("mpirun", "mpifort", "pkg-config")
def test_a_short_fortran_host_runs_on_two_ranks(folder, new_model, tmp_path):
    source = (EXAMPLE / "main.f90").read_text()
    printed = launched(2, ["mpifort", *FORTRAN[1:], "-O0", "-Wl,--fatal-warnings"], source, folder, tmp_path)
    model, (i, j, _) = new_model(), np.ogrid[1:21, 1:16, :1]
    model.q[...] = (7 * i + 3 * j) % 11
    model.advance(5)
    model.dt = 0.2
    numbers = re.search(r"time (\S+) mass +(\S+) peak +(\S+)", printed).groups()
    assert tuple(map(float, numbers)) == (1.3, *model.advance(4))
    assert len(source.splitlines()) < 40


def check_c_host(folder, model, cwd, *flags):
    printed = launched(3, ["mpicc", *C[1:], *flags], (HERE / "grid_host.c").read_text(), folder, cwd)
    lines = sorted(re.findall(r"rank \d has (\d+ \d+) and (\S+) (\S+)", printed))
    model.dt = 0.125
    wanted = model.advance(9)
    assert [columns for columns, *_ in lines] == ["0 14", "0 7", "8 14"]
    assert all(tuple(map(float.fromhex, numbers)) == wanted for _, *numbers in lines)


@needs("mpirun", "mpicc", "pkg-config")
def test_a_c_host_gives_its_own_communicators_and_errors_reach_all_ranks(folder, new_model, tmp_path):
    check_c_host(folder, new_model(), tmp_path)


@pytest.mark.gpu(real=True)
@needs("mpirun", "mpicc", "pkg-config")
def test_ranks_share_a_gpu(new_model, tmp_path):
    options = {"backend": "dace:gpu", "target": f"sm_{cuda.current_gpu().architecture}", "ranks": (1, 2)}
    stencilgen.compile(EXAMPLE / "plume.py", tmp_path / "plume", **options)
    check_c_host(tmp_path / "plume", new_model(), tmp_path, "-DON_GPU")


PROBING_HOST = """
#include <stdio.h>
#include "probes.h"
int main(void) {
  int rank;
  double total;
  probes_listen_state state;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (probes_listen_create(&state, MPI_COMM_WORLD) || probes_listen(&state, &total)) return 1;
  printf("heard %g\\n", total), fflush(stdout);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank) state.rows.data[0] = 99;
  probes_listen(&state, &total);
  puts("went on");
  return MPI_Finalize();
}
"""


class Probes:
    def __init__(self):
        self.q = stencilgen.Grid((4, 6), 1).scatter(np.arange(24.0).reshape(4, 6))
        self.rows, self.columns = np.array([1, 3]), np.array([0, 5])

    @stencilgen.program
    def listen(self):
        return self.q[self.rows, self.columns].sum()


@needs("mpirun", "mpicc", "pkg-config")
def test_receivers_work_on_ranks_and_one_ranks_stray_index_stops_all(tmp_path):
    if not has_mpi_headers():
        pytest.skip("needs the headers of mpicc")
    stencilgen.compile({"listen": Probes().listen}, tmp_path / "probes", ranks=[2])
    host = link(["mpicc", *C[1:]], PROBING_HOST, [tmp_path / "probes"], tmp_path)
    command = ["timeout", "200", "mpirun", "-n", "2", host]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.stdout == 2 * "heard 29\n" and "rank 1 of 2 has failed, and stops all" in done.stderr


def test_python_is_sent_to_the_source(folder):
    with pytest.raises(ArgumentError, match="on a grid, and Python cannot call it"):
        stencilgen.load(folder).advance(None, 1)


def fill(q, profile):
    if profile.min() > 0.0:
        q[...] = 1.0


@pytest.mark.parametrize(
    ("is_on_grid", "ranks", "kind", "message"),
    [
        (True, [2], CaptureError, "depends on an array that may differ between ranks"),
        (True, [0], ArgumentError, "positive integers"),
        (True, 2, ArgumentError, "a list of"),
        (False, [2], ArgumentError, "no program on a grid"),
    ],
)
def test_what_ranks_cannot_run_is_refused(is_on_grid, ranks, kind, message, tmp_path):
    q = stencilgen.Grid((4, 4), 1).zeros() if is_on_grid else np.zeros(3)
    program = functools.partial(stencilgen.program(fill), q, np.ones(3))
    with pytest.raises(kind, match=message):
        stencilgen.compile({"fill": program}, tmp_path / "out", ranks=ranks)
