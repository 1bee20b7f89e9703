"""The decorator's keywords, checked."""

import numbers
import os
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stencilgen.errors import ArgumentError, shown
from stencilgen.ir.types import DType

PEER_OPTIONS = frozenset(
    {"oir_pipeline", "debug_mode", "opt_level", "extra_opt_flags", "verbose", "clean", "add_profile_info"}
)
"""Accepted, so that GT4Py's callers run, and without effect."""
_BACKEND_OPTIONS = frozenset({"device_sync", "ignore_np_errstate"})
LARGEST_REACH = 16
"""The analyses see a read of each point within reach, so their time grows with its square."""
TIMINGS = ("parse_time", "module_time", "codegen_time", "build_time", "load_time")


def _precision(variable: str) -> int:
    text = os.environ.get(variable) or "64"
    if text not in ("32", "64"):
        raise ArgumentError(f"{variable} is {text!r}", hint="Set it to 32 or 64.")
    return int(text)


def checks_everything() -> bool:
    if (text := os.environ.get("STENCILGEN_CHECK") or "0") not in ("0", "1"):
        raise ArgumentError(f"STENCILGEN_CHECK is {text!r}", hint="Set it to 1, or unset it.")
    return text == "1"


def read_precisions() -> dict[str, int]:
    """The bits of INT and FLOAT literals, as the environment sets them now."""
    return {kind: _precision(f"GT4PY_LITERAL_{kind}_PRECISION") for kind in ("INT", "FLOAT")}


DEFAULT_PRECISIONS = read_precisions()
"""Read again when `gt4py.cartesian` is imported, which is when GT4Py reads them."""


@dataclass(frozen=True)
class Options:
    """The keywords of one stencil's decorator. docs/api.md describes each."""

    name: str
    module: str
    externals: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[Any, Any] = field(default_factory=dict)
    literal_int_precision: int = field(default_factory=lambda: DEFAULT_PRECISIONS["INT"])
    literal_float_precision: int = field(default_factory=lambda: DEFAULT_PRECISIONS["FLOAT"])
    reach: tuple[int, int] = (0, 0)
    strict: bool = False
    check: bool = field(default_factory=checks_everything)
    rebuild: bool = False
    raise_if_not_cached: bool = False
    format_source: bool = True
    build_info: dict[str, Any] | None = None
    cache_settings: Mapping[str, Any] = field(default_factory=dict)
    backend_opts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def device_sync(self) -> bool:
        return bool(self.backend_opts.get("device_sync", True))

    @property
    def ignore_np_errstate(self) -> bool:
        return bool(self.backend_opts.get("ignore_np_errstate", True))

    def add_time(self, timing: str, seconds: float) -> None:
        if self.build_info is not None:
            self.build_info[timing] = self.build_info.get(timing, 0.0) + seconds


_KINDS: dict[str, tuple[type, str]] = {
    "name": (str, "a string"),
    "externals": (Mapping, "a dict"),
    "dtypes": (Mapping, "a dict"),
    "build_info": (dict, "a dict"),
    "cache_settings": (Mapping, "a dict"),
    "literal_int_precision": (int, "32 or 64"),
    "literal_float_precision": (int, "32 or 64"),
    "strict": (bool, "True or False"),
    "check": (bool, "True or False"),
    "rebuild": (bool, "True or False"),
    "raise_if_not_cached": (bool, "True or False"),
    "format_source": (bool, "True or False"),
}


def check_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Options` that the decorator's keywords set. Dicts are copied as they are now."""
    checked: dict[str, Any] = {"backend_opts": {}}
    for key, value in keywords.items():
        if key == "reach":
            checked[key] = _checked_reach(0 if value is None else value)
        elif key not in _KINDS:
            if key not in PEER_OPTIONS | _BACKEND_OPTIONS and not key.startswith("_"):
                warnings.warn(f"Unknown option {key!r}: it has no effect", RuntimeWarning, stacklevel=3)
            checked["backend_opts"][key] = value
        elif value is not None or _KINDS[key][0] is bool:
            kind, wanted = _KINDS[key]
            if not isinstance(value, kind) or (kind is int and value not in (32, 64)):
                raise ArgumentError(f"`{key}` must be {wanted}, not {shown(value)}")
            checked[key] = dict(value) if kind is Mapping else value  # type: ignore[call-overload]
    for key in {"externals", "dtypes"} & checked.keys():
        checked[key] = {_as_identifier(name): value for name, value in checked[key].items()} | checked[key]
    _check_literal_types(checked.get("dtypes", {}))
    for key in {"root_path", "dir_name"} & checked.get("cache_settings", {}).keys():
        if not isinstance(path := checked["cache_settings"][key], str | os.PathLike):
            raise ArgumentError(f"`cache_settings[{key!r}]` must be a path, not {shown(path)}")
    return checked


def _checked_reach(reach: Any) -> tuple[int, int]:
    """How far run-time offsets may go along I and J."""
    pair = tuple(reach) if isinstance(reach, tuple | list) else (reach, reach)
    if len(pair) != 2 or not all(
        isinstance(n, numbers.Integral) and 0 <= int(n) <= LARGEST_REACH for n in pair
    ):
        message = f"`reach` must be an integer from 0 to {LARGEST_REACH}, or one for I and one for J"
        raise ArgumentError(f"{message}, not {shown(reach)}")
    return int(pair[0]), int(pair[1])


def _as_identifier(key: object) -> object:
    """Normalises a string as Python does names in source, such as the micro sign to a Greek mu."""
    return unicodedata.normalize("NFKC", key) if isinstance(key, str) else key


def _check_literal_types(dtypes: Mapping[Any, Any]) -> None:
    for kind, lowest in ((int, DType.INT8), (float, DType.FLOAT32)):
        if kind in dtypes and ((dtype := DType.of(dtypes[kind])) is None or dtype < lowest):
            name = kind.__name__
            message = f"`dtypes[{name}]` is {shown(dtypes[kind])}, which cannot hold {name} literals"
            raise ArgumentError(message, hint=f"Use `np.{name}32` or `np.{name}64`.")


def make_options(checked: Mapping[str, Any], default_name: str, default_module: str) -> Options:
    module, _, name = checked.get("name", default_name).rpartition(".")
    if checked.get("build_info") is not None:
        checked["build_info"].update(dict.fromkeys(TIMINGS, 0.0))
    return Options(**{**checked, "name": name or default_name, "module": module or default_module})
