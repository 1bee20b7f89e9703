"""The functions that a bridge has captured round the user's. They never run as Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stencilgen.api.derivatives import vjp


def require_unchanged(arguments: Sequence[Any]) -> None:
    """Stands for the check that nothing has written to these arguments."""


def report_shapes(results: Any) -> None:
    """Stands for the end of a capture that only asks what a function returns."""


def stencil_outputs(
    stencil: Any,
    inputs: Sequence[str],
    outputs: Mapping[str, Any],
    placement: Mapping[str, Any],
    *arguments: Any,
) -> Any:
    """Calls a stencil on new outputs: copies of those among its `inputs`, and otherwise zeros.

    For each of these, `outputs` has an input of its shape, and its type.
    """
    given = dict(zip(inputs, arguments, strict=True))
    for name in outputs:
        if name in given:
            given[name] = given[name].copy()
        else:
            model, dtype = outputs[name]
            given[name] = np.zeros_like(given[model], dtype)
    stencil(**given, **placement)
    results = [given[name] for name in outputs]
    return tuple(results) if len(results) > 1 else results[0]


def results_of(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function, with numbers for the arrays that have no dimensions."""
    results = function(
        *[each.dtype.type(each.item()) if getattr(each, "shape", None) == () else each for each in arguments]
    )
    require_unchanged(arguments)
    return results


def shapes_of(function: Callable[..., Any], *arguments: Any) -> None:
    report_shapes(results_of(function, *arguments))


def store_results(function: Callable[..., Any], arguments: Sequence[Any], targets: Sequence[Any]) -> None:
    results = results_of(function, *arguments)
    _store(results if isinstance(results, tuple | list) else [results], targets)


def store_cotangents(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    places: tuple[int, ...],
    cotangent: Any,
    targets: Sequence[Any],
) -> None:
    """Runs the function again, and pulls a cotangent back to the arguments in these places."""
    _, pull_back = vjp(lambda *given: results_of(function, *given), *arguments, argnums=places)
    _store(pull_back(cotangent), targets)


def _store(values: Sequence[Any], targets: Sequence[Any]) -> None:
    for value, target in zip(values, targets, strict=True):
        target[...] = value
