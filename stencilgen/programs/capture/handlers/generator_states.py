"""Keeps the state of one of NumPy's random generators in an array, and draws from that."""

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stencilgen.errors import DerivativeError

_BYTES = 4096
"""Hold the largest state, which is that of MT19937."""


def new_array(generator: Any) -> Any:
    """`generator` tells it from the guards' other arrays."""
    return np.zeros(_BYTES, np.int8)


def load(generator: Any, array: Any) -> None:
    is_legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    array[:] = np.frombuffer(pickle.dumps(state).ljust(_BYTES, b"\0"), np.int8)


def advance(generator: Any, before: Any, after: Any) -> None:
    """Has the generator itself follow a draw."""
    load(generator, now := new_array(generator))
    if not np.array_equal(now, before):
        hint = "Give the callback, or the other object with this stream, a generator of its own."
        raise DerivativeError("other code has drawn from this generator within the derivative", hint=hint)
    _set(generator, pickle.loads(after.tobytes()))


def try_out(kind: Any, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A draw of the same shape and type from another generator. The arguments may be samples."""
    if name == "uniform":  # whose samples may be out of order
        arguments = [*(np.zeros(np.shape(each)) for each in arguments[:2]), *arguments[2:]]
        keywords = {key: x if key == "size" else np.zeros(np.shape(x)) for key, x in keywords.items()}
    return getattr(kind(np.random.PCG64(0)), name)(*arguments, **keywords)


@functools.cache
def drawing(kind: Any, name: str) -> Callable[..., Any]:
    """The function that takes a state and a method's arguments, and gives the draw and the next state."""

    def draw(array: Any, /, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        if not array.any():  # in a trial
            return np.atleast_1d(try_out(kind, name, arguments, keywords)), np.zeros_like(array)
        state = pickle.loads(array.tobytes())
        _set(generator := kind(getattr(np.random, state["bit_generator"])(0)), state)
        values = np.atleast_1d(getattr(generator, name)(*arguments, **keywords))
        load(generator, after := new_array(generator))
        return values, after

    draw.__name__ = name
    return draw


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
