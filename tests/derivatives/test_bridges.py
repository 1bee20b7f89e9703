# ruff: noqa: F821, F841
"""Stencils and functions as operations of PyTorch and of JAX. Each test needs its framework."""

import numpy as np
import pytest

from stencilgen import gtscript, vjp
from stencilgen.bridges import to_jax, to_torch
from stencilgen.errors import ArgumentError
from stencilgen.gtscript import Field

Q = np.random.default_rng(0).random((6, 3, 2))


def smooth(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = q + rate * q * q[1, 0, 0]


def steps(start, rate, count):
    q = start.copy()
    for _ in range(count):
        q[1:] += rate * np.sin(q[:-1])
    return q[::-1], (q * q).sum()


def expected_slopes():
    """Of the sum of both results."""
    return vjp(steps, Q, 0.1, 12, argnums=(0, 1))[1]((np.ones_like(Q), 1.0))


@pytest.fixture(params=["interpreted", pytest.param("gpu", marks=pytest.mark.gpu(real=True))])
def backend(request):
    return "dace:gpu" if request.param == "gpu" else request.getfixturevalue("host").backend


@pytest.fixture
def torch(backend):
    module = pytest.importorskip("torch")
    with module.device("cuda" if "gpu" in backend else "cpu"):
        yield module


def test_a_stencil_in_pytorch(torch, backend):
    operation = to_torch(gtscript.stencil(backend, smooth), domain=(5, 3, 2))
    q, rate = torch.tensor(Q, requires_grad=True), torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose(operation(q.detach(), 0.3)[:-1].cpu(), Q[:-1] * (1 + 0.3 * Q[1:]))
    assert torch.autograd.gradcheck(operation, (q, rate))


def test_a_time_loop_in_pytorch(torch):
    q, rate = torch.tensor(Q, requires_grad=True), torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    field, total = to_torch(steps)(q, rate, 12)
    (field.sum() + total).backward()
    for found, expected in zip((q.grad, rate.grad), expected_slopes(), strict=True):
        np.testing.assert_allclose(found.cpu(), expected, rtol=1e-12)


def test_a_tensor_is_shared_and_must_not_be_changed(torch):
    q = torch.tensor(Q)
    assert to_torch(lambda q: q[1:])(q).data_ptr() == q[1:].data_ptr()
    with pytest.raises(ArgumentError, match="changes its argument 0"):
        to_torch(lambda q: np.sin(q, out=q))(q)
    np.testing.assert_array_equal(q.cpu(), Q)


@pytest.fixture
def jax(backend, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU's memory
    module = pytest.importorskip("jax")
    with module.enable_x64(True), module.default_device(module.devices(backend.removeprefix("dace:"))[0]):
        yield module


def test_a_stencil_in_jax(jax, backend):
    def formula(q, rate):
        return jax.numpy.pad(q[:-1] * (1 + rate * q[1:]), ((0, 1), (0, 0), (0, 0)))

    def slopes(function):
        return jax.jit(jax.value_and_grad(lambda q, rate: (function(q, rate) ** 2).sum(), (0, 1)))(Q, 0.3)

    ours, theirs = slopes(to_jax(gtscript.stencil(backend, smooth), domain=(5, 3, 2))), slopes(formula)
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_time_loop_in_jax(jax):
    operation = to_jax(steps)
    slopes = jax.grad(lambda q, rate: sum(each.sum() for each in operation(q, rate, 12)), (0, 1))(Q, 0.1)
    for found, expected in zip(slopes, expected_slopes(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    np.testing.assert_allclose(jax.grad(lambda q: operation(q, 0.1, 0)[1])(Q), 2 * Q)
