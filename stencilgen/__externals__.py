"""Lets editors resolve `from stencilgen.__externals__ import NAME`, which only stencils' bodies hold."""

from typing import Any


def __getattr__(name: str) -> Any:
    raise AttributeError(f"the external `{name}` has a value only inside a stencil")
