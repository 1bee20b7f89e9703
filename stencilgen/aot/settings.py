"""The settings of a bundle's program, as text, and what a state in Python says of them."""

import ast
import contextlib
import enum
import inspect
import numbers
from typing import Any

import numpy as np

from stencilgen.aot.manifest import Entry, Setting
from stencilgen.building.stencils import StencilHandle
from stencilgen.errors import ArgumentError

# How the texts of settings that are no plain values start.
UNSET = "unset"
SAME_AS = "the array "
ITEMS = "a length of "
STENCIL = "a stencil "
FUNCTION = "the function "
_MISSING = object()


def text_of(value: Any) -> str | None:
    """A setting as text. None for a value that only holds settings, or of which nothing can be said."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, str | bytes | numbers.Number | np.bool_ | slice | range | np.dtype):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, StencilHandle) and value._defined.has_source:
        text, frozen = f"{STENCIL}with the code {value._defined.routine.key[:8]}", value._placement
        return f"{text}, frozen on {frozen.domain} at {frozen.origins}" if frozen else text
    if inspect.isfunction(function := getattr(value, "__func__", value)):
        return FUNCTION + function.__qualname__
    return None


def check_settings(entry: Entry, state: Any, knows_stencils: bool) -> None:
    """Refuses a state with other settings than the program was built with. It need not have them at all."""
    for setting in entry.settings:
        if not setting.path or (setting.value.startswith(STENCIL) and not knows_stencils):
            continue  # another release may describe the same stencil differently
        for value in (getattr(state, setting.name, _MISSING), _follow(state, setting.path)):
            if value is not _MISSING and not _agrees(setting, value, state):
                raise ArgumentError(
                    f"`{entry.name}` was built with {setting.value} for `{setting.name}`, "
                    f"and this state has {_shown(setting, value)}",
                    hint="The bundle has it as a constant. Make it an argument, or build again.",
                )


def setting_value(setting: Setting, state: Any) -> Any:
    """The state's value for a changeable setting, or the built-in one if it has none."""
    places = (getattr(state, setting.name, _MISSING), _follow(state, setting.path)) if setting.path else ()
    changed = (value for value in places if value is not _MISSING and not _agrees(setting, value, state))
    dtype = setting.parameter.type
    built_in = float(setting.value) if dtype.is_float else ast.literal_eval(setting.value)
    return next(changed, dtype.numpy.type(built_in))


def _follow(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        try:
            value = value[key] if isinstance(value, dict | list | tuple) else getattr(value, str(key))
        except (AttributeError, LookupError, TypeError):
            return _MISSING
    return value


def _agrees(setting: Setting, value: Any, state: Any) -> bool:
    if setting.value.startswith(SAME_AS):
        return value is getattr(state, setting.value.removeprefix(SAME_AS), None)
    if (text := _shown(setting, value)) == setting.value:
        return True
    if setting.value.startswith((STENCIL, FUNCTION)):
        return text_of(value) is None
    with contextlib.suppress(ValueError, SyntaxError):  # 2 is 2.0
        return bool(ast.literal_eval(text) == ast.literal_eval(setting.value))
    return False


def _shown(setting: Setting, value: Any) -> str:
    if setting.value.startswith(ITEMS) and hasattr(value, "__len__"):
        return f"{ITEMS}{len(value)}"
    return text_of(value) or f"another {type(value).__name__}"
