"""Loops over single elements that are no sweeps. The plan machine runs them as native code."""

import signal

import numpy as np
import pytest

import stencilgen
from tests.programs.comparing import agree
from tests.programs.models import in_python


def deposit(x, density, counts):
    for p in range(len(x)):
        cell = int(x[p] * 16)
        density[cell] += x[p] * 16 - cell
        counts[cell] += 1


def test_indices_that_depend_on_the_data_need_no_kernel():
    x, sums = np.random.default_rng(0).random(5000), (np.zeros(16, np.float32), np.zeros(16, np.int16))
    program = agree(deposit, x, *sums)
    assert not program.plan().specs() and "deposit" in str(program.explain())
    x[3000] = 1.5
    agree(deposit, x, *sums)  # an IndexError, after the trips before it


def test_searches_and_iterations_in_columns():
    def adjust(t, is_cloudy, top):
        for i in range(t.shape[0]):
            for k in range(t.shape[1]):
                root = t[i, k]
                while abs(root * root - t[i, k]) > 1e-9:
                    root = 0.5 * (root + t[i, k] / root)
                t[i, k] = root
                if is_cloudy[i, k]:
                    top[i] = k
                    break

    t = np.random.default_rng(0).random((40, 70)).T[::-1] + 1
    agree(adjust, t, t > 1.9, np.full(70, -1, np.int8))


@pytest.mark.parametrize("step", [1, 3])
def test_an_integer_that_does_not_fit_raises_as_in_numpy(interpreted, step):
    def count(ranks, sums, step):
        total = 0
        for i in range(100):
            total += step if ranks[i] >= 0 else 0
            ranks[i] = total
            sums[i] = sums[i] + total // 2

    agree(count, np.zeros(100, np.int8), np.zeros(100, np.int8), step)


def test_a_signal_ends_an_inner_loop_that_never_would():
    def spin(x):
        for i in range(len(x)):
            while x[i] >= 0:
                for j in range(3):
                    x[i] += j

    def stop(*_):
        raise TimeoutError

    (program := stencilgen.program(spin))(np.full(20, -1.0))
    x, earlier = np.r_[-1.0, np.zeros(19)], signal.signal(signal.SIGALRM, stop)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            program(x)
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert x[1] % 3 == 0 and not x[2:].any() and not in_python(program)
