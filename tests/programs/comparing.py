"""Compares a function of arrays with its program, in values, types and what it does to its arguments."""

import copy

import numpy as np

import stencilgen
from tests.programs.models import in_python


def outcome(function, arguments):
    """The result or the exception of a call on a copy of the arguments, and that copy."""
    arguments = copy.deepcopy(arguments)
    try:
        with np.errstate(all="ignore"):
            return function(*arguments), arguments
    except (ArithmeticError, ValueError, TypeError, LookupError) as error:
        return (type(error), str(error)), arguments


def assert_alike(got, wanted, ulps, where="result"):
    """With no `ulps` to spare, even the signs of zeros must agree."""
    assert type(got) is type(wanted), where
    if isinstance(wanted, tuple | list):
        for number, pair in enumerate(zip(got, wanted, strict=True)):
            assert_alike(*pair, ulps, f"{where}[{number}]")
    elif isinstance(wanted, dict):
        for key, value in wanted.items():
            assert_alike(got[key], value, ulps, f"{where}[{key!r}]")
    elif hasattr(wanted, "dtype") or isinstance(wanted, float | complex):
        got, wanted = (each.get() if hasattr(each, "get") else np.asarray(each) for each in (got, wanted))
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
        if ulps and wanted.dtype.kind in "fc":
            limits = np.finfo(wanted.dtype)
            np.testing.assert_allclose(got, wanted, ulps * limits.eps, limits.tiny, err_msg=where)
            return
        np.testing.assert_array_equal(got, wanted, where)
        if wanted.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]), where)
    else:
        assert got == wanted, where


def agree(function, *arguments, ulps=0, captured=True):
    program = stencilgen.program(function)
    assert_alike(outcome(program, arguments), outcome(function, arguments), ulps)
    assert captured is None or (not in_python(program)) == captured, program.report()
    return program
