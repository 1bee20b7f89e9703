"""A stencil's tangent and adjoint in a bundle, called from Python, C and Fortran."""

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.aot import processors
from tests.aot.conftest import FORTRAN, C, link, needs, once, run
from tests.derivatives.test_stencils import smooth, smooth_by_hand

pytestmark = pytest.mark.skipif(processors.system() != processors.SYSTEM, reason="bundles need Linux")

# Each program reads q, a change of q and the weights of `out`, and writes the tangent and the adjoint.
C_MAIN = r"""
#include <stdio.h>
#include "model.h"

static double given[3][3][4][9], found[2][3][4][9], values[3][4][9];

static stencilgen_float64_field field(double* data, int64_t first) {
  const stencilgen_float64_field result = {data, {9, 4, 3}, {1, 9, 36}, {first, 0, 0}};
  return result;
}

int main(void) {
  FILE *in = fopen("given.bin", "rb"), *file = fopen("found.bin", "wb");
  stencilgen_float64_field q = field(given[0][0][0], 1), d_q = field(given[1][0][0], 1);
  stencilgen_float64_field out = field(values[0][0], 1), d_out = field(found[0][0][0], 1);
  if (fread(given, sizeof given, 1, in) != 1) return 1;
  if (model_smooth_tl(&q, &d_q, &out, &d_out, 0.3, NULL)) return 2;
  /* The adjoint's domain holds the halo too. */
  q = field(given[0][0][0], 0), d_q = field(found[1][0][0], 0), d_out = field(given[2][0][0], 0);
  if (model_smooth_ad(&q, &d_q, NULL, &d_out, 0.3, NULL)) return 3;
  return fwrite(found, sizeof found, 1, file) != 1 || fclose(file) || fclose(in);
}
"""
FORTRAN_MAIN = """
program main
  use, intrinsic :: iso_c_binding
  use model
  implicit none
  real(c_double), dimension(0:8, 4, 3) :: q, change, weights, out, d_out, d_q
  integer :: unit

  open (newunit=unit, file="given.bin", access="stream")
  read (unit) q, change, weights
  d_out = 0; d_q = 0
  call model_smooth_tl(q, change, out, d_out, 0.3_c_double, lbounds=lbound(q))
  call model_smooth_ad(q=q, d_q=d_q, d_out=weights, rate=0.3_c_double)
  open (newunit=unit, file="found.bin", access="stream")
  write (unit) d_out, d_q
end program
"""


@pytest.fixture(scope="module")
def model():
    stencil = gtscript.stencil("dace:cpu", smooth)
    exports = {"smooth_tl": stencil.tangent, "smooth_ad": stencil.adjoint}
    return once("derivatives", lambda out: stencilgen.compile(exports, out, name="model", layouts=["KJI"]))


def test_python_loads_an_adjoint(model):
    q, d_out = np.random.default_rng(0).random((2, 9, 4, 3))
    expected = smooth_by_hand(q, d_out, 0.3)
    stencilgen.load(model).smooth_ad(q, d_q := np.zeros_like(q), None, d_out, 0.3)
    np.testing.assert_allclose(d_q, expected, rtol=1e-13)


@needs("gcc", "gfortran", "pkg-config")
@pytest.mark.parametrize(("compiler", "main"), [(C, C_MAIN), (FORTRAN, FORTRAN_MAIN)], ids=["C", "Fortran"])
def test_a_host_calls_the_tangent_and_the_adjoint(model, tmp_path, compiler, main):
    (given := np.random.default_rng(0).random((3, 3, 4, 9))).tofile(tmp_path / "given.bin")
    run([link(compiler, main, [model], tmp_path)], tmp_path)
    q, change, weights = (each.T for each in given)
    d_out, d_q = (each.T for each in np.fromfile(tmp_path / "found.bin").reshape(2, 3, 4, 9))
    tangent = change[1:-1] * (1 + 0.3 * (q[2:] - q[:-2])) + 0.3 * q[1:-1] * (change[2:] - change[:-2])
    np.testing.assert_allclose(d_out[1:-1], tangent, rtol=1e-12)
    np.testing.assert_allclose(d_q, smooth_by_hand(q, weights, 0.3), rtol=1e-12)
