"""New arrays lie in memory as NumPy's do, which decides whether `ravel` and `reshape` give views."""

import numpy as np
import pytest

import stencilgen
from tests.programs.comparing import agree
from tests.random_programs.interpreted import interpreting

ORDERS = {"C": (0, 1, 2), "F": (2, 1, 0), "M": (1, 0, 2)}


def cube(letter):
    order = ORDERS[letter]
    return np.random.default_rng(1).random([(4, 5, 6)[axis] for axis in order]).transpose(np.argsort(order))


def order_of(array):
    return sorted((n for n in range(array.ndim) if array.shape[n] > 1), key=lambda n: -array.strides[n])


@pytest.mark.parametrize("letters", ["CC", "FF", "FC", "MF"])
def test_results_have_numpys_order(letters):
    def results(x, y, i):
        sums = x + y, x + y[0], x[:, :1] + y[:1], x[:, :, :1] + y[0], np.broadcast_to(x[0], x.shape) + y
        joins = np.stack([x, x]), np.stack([x, y], -1), np.concatenate([x, y])
        return (
            *sums,
            *joins,
            x[i],
            x[:, i],
            x[..., i],
            x[:, i, i],
            x[i, :, i],
            np.take(x, i, 1),
            x.argmax(0),
            x.round(1),
        )

    program, arguments = stencilgen.program(results), (*map(cube, letters), np.array([0, 1, 3]))
    program.plan(*arguments)
    with interpreting(True):
        assert list(map(order_of, program(*arguments))) == list(map(order_of, results(*arguments)))


def test_ravel_copies_the_columns_that_were_gathered():
    def step(a, columns):
        gathered = a[:, columns]
        flat = gathered.ravel()
        gathered += 1.0
        return flat

    agree(step, cube("C")[0], np.array([0, 2, 2]))
