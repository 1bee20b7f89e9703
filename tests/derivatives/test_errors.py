"""What has no derivative is refused with its line, before any array is changed."""

import numpy as np
import pytest
import scipy.special

from stencilgen import callback, differentiable, grad, jvp, vjp
from stencilgen.errors import ArgumentError, ArgumentTypeError, CaptureError, DerivativeError

pytestmark = pytest.mark.usefixtures("host")


def cost(x, times):
    x *= times
    return x.sum()


def at_line(words, line):
    return rf"(?s)test_errors.py:\d+:\d+: [^\n]*{words}.*{line}"


def test_an_integer_cannot_be_varied():
    x = np.ones(2)
    with pytest.raises(ArgumentTypeError, match=at_line("`times` is chosen .* int64", "def cost")):
        grad(cost, 1)(x, 2)
    with pytest.raises(ArgumentTypeError, match=at_line("`x` is chosen .* an array of int64", "def cost")):
        grad(cost)(np.ones(2, int), 2)
    with pytest.raises(ArgumentTypeError, match="float16"):
        grad(lambda pair: pair[0].sum())((x, np.ones(2, np.float16)))
    assert x.tolist() == [1.0, 1.0]


def test_a_gradient_needs_one_float():
    def squares(x):
        return x * x

    with pytest.raises(ArgumentTypeError, match=at_line(r"an array of shape \(2,\)", r"return x \* x")):
        grad(squares)(np.ones(2))
    with pytest.raises(ArgumentTypeError, match="returns a number of type int64"):
        grad(lambda x: (x > 0).sum())(np.ones(2))
    with pytest.raises(ArgumentTypeError, match="returns None"):
        jvp(lambda x: x.fill(0.0), (np.ones(2),), (np.ones(2),))
    with pytest.raises(ArgumentTypeError, match="must return a pair"):
        grad(cost, has_aux=True)(np.ones(2), 2)


def test_a_callback_needs_a_rule():
    physics = callback(lambda x: x.sort())

    def model(x):
        physics(x)
        return x[0]

    with pytest.raises(DerivativeError, match=at_line("the callback .* no adjoint rule", r"physics\(x\)")):
        grad(model)(np.ones(2))


@pytest.mark.parametrize("call", [scipy.special.zetac, lambda x: scipy.special.jv(x, 2.0)])
def test_a_library_call_without_a_rule(call):
    with pytest.raises(
        DerivativeError, match=r"`(zetac|jv)` is in the path of a derivative, and has no adjoint"
    ):
        grad(lambda x: call(x)[0])(np.ones(4))


def test_a_callback_is_not_run_again():
    force = callback(lambda forcing: forcing.fill(np.random.random()))

    def model(x, forcing):
        for _ in range(20):
            force(forcing)
            x *= forcing
        return x.sum()

    with pytest.raises(DerivativeError, match=at_line("would have to run again", r"force\(forcing\)")):
        grad(model)(np.ones(2), np.ones(2))


def test_a_statement_that_needs_python():
    def model(x):
        total = sum(each for each in x.tolist())
        return total

    with pytest.raises(CaptureError, match=at_line("cannot be differentiated", "tolist")):
        grad(model)(np.ones(2))


def test_a_varied_number_cannot_become_a_constant():
    def model(rate):
        return float(str(rate))

    with pytest.raises(CaptureError, match=at_line("cannot be differentiated", "str")):
        grad(model)(1.0)


def test_arrays_that_share_memory():
    x = np.ones(4)
    view = x[1:]
    with pytest.raises(ArgumentError, match="`x` and `times` share memory"):
        grad(cost)(x, x)
    with pytest.raises(
        DerivativeError, match=at_line("`x` is varied, and shares memory with `view`", "view")
    ):
        grad(lambda x: x.sum() + view.sum())(x)


def test_a_rule_has_no_shadow_for_a_number():
    def scale(x, rate):
        x *= rate

    differentiable(scale, adjoint=lambda x, d_x, rate: None)
    with pytest.raises(DerivativeError, match=at_line("`scale` uses .* which is varied", "scale")):
        grad(lambda rate, x: (scale(x, rate), x.sum())[1])(2.0, np.ones(2))


def test_tangents_and_cotangents_must_fit():
    with pytest.raises(ArgumentError, match=r"the tangent of `x` has the shape \(3,\), and not \(2,\)"):
        jvp(cost, (np.ones(2), 2), (np.ones(3), None))
    with pytest.raises(ArgumentError, match="2 primals and 1 tangent"):
        jvp(cost, (np.ones(2), 2), (np.ones(2),))
    _, pull_back = vjp(lambda x: {"twice": 2 * x}, np.ones(2))
    with pytest.raises(ArgumentTypeError, match="the cotangent of `result` has another structure"):
        pull_back(np.ones(2))


def test_bad_settings():
    def squares(x):
        for _ in range(20):
            x *= x
        return x.sum()

    with pytest.raises(ArgumentError, match="`argnums` is 2, and the call has 2 positional arguments"):
        grad(cost, 2)(np.ones(2), 2)
    with pytest.raises(ArgumentError, match="`memory` must be a number of bytes"):
        grad(squares, memory="1 GB")(np.ones(2))
    with pytest.raises(DerivativeError, match=at_line("state takes 16 bytes", "for _ in range")):
        grad(squares, memory=15)(np.ones(2))
    with pytest.raises(ArgumentTypeError, match="is not a function"):
        grad(1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "`scale` lacks its argument `rate`"),
        ((1.0, 2.0), "`scale` is given arguments that it does not take"),
    ],
)
def test_a_call_that_python_would_refuse(arguments, message):
    def scale(x, rate):
        return (rate * x).sum()

    with pytest.raises(CaptureError, match=f"^this call .* TypeError: {message}\nCheck that a plain call"):
        grad(scale)(np.ones(2), *arguments)
