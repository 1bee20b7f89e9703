"""Checks a random stencil's tangent by central differences, and its adjoint by the dot-product identity."""

import functools
import traceback
import warnings
from dataclasses import replace

import numpy as np

from stencilgen import gtscript
from stencilgen.errors import ArgumentError, CheckError, DerivativeError, GTError
from tests.conftest import _run
from tests.random_stencils.arrays import make_inputs
from tests.random_stencils.case import Case
from tests.random_stencils.check import MismatchError, Outcome, imported

_FEWEST_COLUMNS = 7
"""On so many, the regions at one edge are clear of the other."""
_STEP = 1e-6


def check_derivatives(case: Case, backend: str) -> Outcome:
    """Differentiates with respect to every float parameter. The stencil is made float64 throughout."""
    source = case.source.replace("float32", "float64")
    with imported(source) as module, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*may be uninitialized")
        options = module.OPTIONS | {"literal_float_precision": 64}
        build = functools.partial(gtscript.stencil, definition=module.definition, **options)
        try:
            plain, stencil = build(backend="numpy"), build(backend=backend, strict=case.strict)
        except GTError as refusal:
            return Outcome("refused", str(refusal))
        try:
            return Outcome("passed", notes=tuple(_check_calls(case, plain, stencil)))
        except DerivativeError as refusal:
            return Outcome("refused", str(refusal))
        except MismatchError as mismatch:
            return Outcome("failed", str(mismatch))
        except Exception as error:
            return Outcome("failed", f"{type(error).__name__}: {error}\n{traceback.format_exc()}")


def _check_calls(case, plain, stencil):
    """Tries the case's calls until one can be checked, and at last one on a wide domain."""
    ni, nj, nk = case.calls[0].domain
    wide = replace(case.calls[0], domain=(ni + _FEWEST_COLUMNS, nj + _FEWEST_COLUMNS, nk + 6))
    for call in case.calls[:2]:
        try:
            if (notes := _check_call(case, call, plain, stencil)) == ["checked"]:
                return notes
        except ArgumentError as refusal:
            if "Compute domain too small" not in refusal.message:
                raise
    return _check_call(case, wide, plain, stencil)


def _check_call(case, call, plain, stencil):
    axes = plain._defined.interface.axes
    domain = tuple(size if axis in axes else 1 for axis, size in enumerate(call.domain))
    call = replace(call, domain=domain, aliased=False)
    inputs, numbers = make_inputs(case, call, plain, least_margin=1), np.random.default_rng(call.seed)
    interface = plain._defined.interface
    used = {name: (inputs.arrays | inputs.scalars)[name] for name in (*interface.fields, *interface.scalars)}
    floats = [name for name, value in used.items() if value.dtype.kind == "f"]
    outputs = [name for name in floats if name in interface.outputs]
    # No ties, since central differences would straddle them.
    point = used | {name: used[name] + 0.01 * numbers.random(used[name].shape) for name in floats}
    change = {name: numbers.standard_normal(point[name].shape)[()] for name in floats}
    placement = {"origin": inputs.origins, "domain": call.domain}

    def results(step):
        given = {
            name: (value + step * change[name] if name in change else value.copy())
            for name, value in point.items()
        }
        plain.freeze(**placement)(**given)
        return given

    try:
        below, centre, above = map(results, (-_STEP, 0.0, _STEP))
    except CheckError:
        return ["with a fault of its own"]

    tangent = stencil.tangent_for(*floats).freeze_like(**placement)
    given = {name: value.copy() for name, value in point.items()}
    given |= {f"d_{name}": value.copy() for name, value in change.items()}
    try:
        _run(tangent, **given)
    except CheckError:
        if not any(np.isnan(centre[name]).any() for name in outputs):
            raise
        return ["with an unset value in an output"]
    slopes = {name: given[f"d_{name}"] for name in outputs}
    weights = {}
    for name in outputs:
        np.testing.assert_allclose(given[name], centre[name], rtol=1e-6, atol=1e-6)
        is_sound = _compare_with_differences(name, slopes[name], below[name], centre[name], above[name])
        weights[name] = np.where(is_sound, numbers.standard_normal(is_sound.shape), 0.0)

    try:
        adjoints = _adjoints(stencil.adjoint_for(*floats), placement, point, floats, weights)
    except CheckError as fault:
        if not any(f"{name}`" in fault.message for name in interface.outputs):
            raise
        return ["with an output that is indexed beyond the domain"]
    if adjoints is None:
        return ["with an infinite slope"]
    terms = [weights[name] * np.where(weights[name] != 0, slopes[name], 0.0) for name in outputs]
    terms += [-adjoints[name] * change[name] for name in floats]
    gap, size = abs(sum(map(np.sum, terms))), sum(np.abs(each).sum() for each in terms)
    if not gap <= 1e-9 * size:
        raise MismatchError(f"the dot products differ by {gap:.3g} in {size:.3g}")
    return ["checked"]


def _compare_with_differences(name, slope, below, centre, above):
    """Compares where the differences on both sides agree. Returns where the slope is of a moderate size."""
    with np.errstate(all="ignore"):
        left, right = (centre - below) / _STEP, (above - centre) / _STEP
        rounding = 1e-7 * (1 + np.abs(centre))
        is_smooth = np.abs(left - right) <= 1e-3 * np.abs(left) + rounding
        is_wrong = is_smooth & ~(np.abs(slope - (left + right) / 2) <= 1e-3 * np.abs(left) + 10 * rounding)
    is_wrong &= np.isfinite(centre) & np.isfinite(left)
    if is_wrong.any():
        at = tuple(map(int, np.argwhere(is_wrong)[0]))
        raise MismatchError(f"the tangent of {name}{list(at)} is {slope[at]}, and not {left[at]}")
    return is_smooth & np.isfinite(centre) & (np.abs(slope) < 1e6)


def _adjoints(adjoint, placement, point, floats, weights):
    """Runs the adjoint, and sums each shadow over the axes that its parameter lacks."""
    frozen, given, added = adjoint.freeze_like(**placement), dict(point), {}
    for name in floats:
        own = adjoint.field_info[name].axes if name in adjoint.field_info else ()
        axes, sizes = adjoint.field_info[f"d_{name}"].axes, dict(zip(own, point[name].shape, strict=False))
        shape = [sizes.get(axis, frozen.domain["IJK".index(axis)]) for axis in axes]
        given[f"d_{name}"] = (
            weights[name].copy() if name in weights else np.zeros((*shape, *point[name].shape[len(own) :]))
        )
        added[name] = tuple(place for place, axis in enumerate(axes) if axis not in own)
    before = {name: value.copy() for name, value in point.items()}
    _run(frozen, **given)
    for name, value in before.items():
        np.testing.assert_array_equal(given[name], value)
    if any(np.isinf(given[f"d_{name}"]).any() for name in floats):  # as of sqrt(x - x)
        return None
    return {name: given[f"d_{name}"].sum(added[name]) for name in floats}
