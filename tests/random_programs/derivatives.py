"""Checks a random program's tangent by central differences, and its gradient by the dot-product identity.

Where it is smooth, a Hessian-vector product is compared with differences of the gradient.
"""

import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

import stencilgen
from stencilgen.api.whole_calls import calls_of
from stencilgen.errors import CaptureError, DerivativeError
from tests.random_programs.interpreted import interpreting
from tests.random_programs.world import World
from tests.random_stencils.check import Outcome

_AMOUNT, _TRIPS, _STEP = 0.5, 3, 1e-6


class _Run:
    """A new model, with a number that depends on all the floats that its step returns or leaves in it."""

    def __init__(self, case, backend, path, kinds=()):
        self.kinds = kinds
        world = World(case, backend, wrap=lambda function: function)
        world.load(path)
        self.xp, self.model = world.xp, world.model
        self.names = [
            name for name, each in vars(self.model).items() if _is_inexact(each) and name != "alias"
        ]
        arrays = (each for name in self.names if np.ndim(each := getattr(self.model, name)))
        self.varied = [each for each in arrays if each.dtype == np.float64] or [self.xp.ones(1)]
        world.unload()

    def values(self, amount):
        returned = self.model.step(amount, _TRIPS)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return [*results, *[getattr(self.model, name) for name in self.names]]

    def cost(self, arrays, amount):
        total, values = 0.0, self.values(amount)
        for place, is_complex, is_array in self.kinds:
            each = values[place]
            term = self.xp.sin(each.real + 0.5 * each.imag if is_complex else each)
            total = total + (term.sum() if is_array else term)
        return total


def _is_inexact(value):
    return isinstance(value, float | complex) or (hasattr(value, "dtype") and value.dtype.kind in "fc")


def check_derivatives(case, backend, is_interpreted=False):
    """For the kinds `numpy` and `stepping`. In single precision, only the dot products are compared."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, f"case_{case.seed}.py")).write_text(case.source)
        calls_of.cache_clear()
        try:
            with interpreting(is_interpreted):
                return _compared(case, backend, path)
        except (CaptureError, DerivativeError) as refusal:
            return Outcome("refused", refusal.message)
        except Exception:
            text = traceback.format_exc()
            return Outcome("failed", f"error: {text.splitlines()[-1]}\n{text}")


def _compared(case, backend, path):
    first = _Run(case, backend, path)
    try:
        values = first.values(_AMOUNT)
    except (AssertionError, IndexError, ValueError):
        return Outcome("refused", "the step raises")
    except (AttributeError, NotImplementedError, TypeError):
        if first.xp is np:
            raise
        return Outcome("refused", "CuPy lacks what the step does")
    kinds = [(n, np.iscomplexobj(v), bool(np.ndim(v))) for n, v in enumerate(values) if _is_inexact(v)]
    numbers = np.random.default_rng(case.seed)
    changes = [first.xp.asarray(numbers.standard_normal(each.shape)) for each in first.varied]

    def moved(step):
        run = _Run(case, backend, path, kinds)
        for array, change in zip(run.varied, changes, strict=True):
            array += step * change
        return run.cost, (run.varied, _AMOUNT + step)

    def cost_at(step):
        cost, arguments = moved(step)
        return float(cost(*arguments))

    below, centre, above = map(cost_at, (-_STEP, 0.0, _STEP))
    run = _Run(case, backend, path, kinds)
    value, tangent = map(float, stencilgen.jvp(run.cost, (run.varied, _AMOUNT), (changes, 1.0)))
    run = _Run(case, backend, path, kinds)
    again, (slopes, d_amount) = stencilgen.value_and_grad(run.cost, (0, 1))(run.varied, _AMOUNT)
    terms = [d_amount * np.ones(1), *(slope * change for slope, change in zip(slopes, changes, strict=True))]
    product, size = (sum(float(measure(each).sum()) for each in terms) for measure in (lambda x: x, abs))

    tolerance = 100 * case.tolerance
    if not all(abs(each - centre) <= tolerance * (1 + abs(centre)) for each in (value, float(again))):
        return Outcome("failed", f"the values are {value} and {again}, not {centre}")
    left, right = (centre - below) / _STEP, (above - centre) / _STEP
    is_smooth = case.tolerance < 1e-6 and abs(left - right) <= 1e-3 * (abs(left) + 1e-3)
    if is_smooth and not abs(tangent - (left + right) / 2) <= 1e-4 * (abs(left) + 1e-2) + 1e-8 * abs(centre):
        return Outcome("failed", f"the tangent is {tangent}, and the differences give {left} and {right}")
    if not abs(product - tangent) <= tolerance * (size + 1e-3):
        return Outcome("failed", f"the gradient gives {product}, and the tangent {tangent}")
    if is_smooth and (problem := _second_derivative_problem(moved, changes)):
        return Outcome("failed", problem)
    return Outcome("passed", notes=("smooth" if is_smooth else "not smooth",))


def _second_derivative_problem(moved, changes):
    """`moved(step)` gives the cost and its arguments, so far along the changes."""

    def flat(arrays):
        return np.concatenate([(each.get() if hasattr(each, "get") else each).ravel() for each in arrays])

    def slope_at(step):
        cost, arguments = moved(step)
        return flat(stencilgen.grad(cost)(*arguments))

    cost, arguments = moved(0.0)
    try:
        centre, found = map(flat, stencilgen.jvp(stencilgen.grad(cost), arguments, (changes, 1.0)))
    except DerivativeError:  # a library call has only first derivatives
        return None
    left, right = (centre - slope_at(-_STEP)) / _STEP, (slope_at(_STEP) - centre) / _STEP
    allowed = 1e-4 * (abs(found).max() + abs(centre).max() + 1e-2) + abs(left - right)
    if (wrong := ~(abs(found - (left + right) / 2) <= allowed)).any():
        return f"second derivatives are {found[wrong][:3]}, and the differences give {left[wrong][:3]}"
    return None
