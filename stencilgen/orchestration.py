"""Lets a `@dace.program` call a stencil. DaCe looks for these methods by name, so it need not be imported."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dace import SDFG


class Orchestrable:
    _signature: inspect.Signature

    def _frozen_for_dace(self, shapes: Mapping[str, tuple[Any, ...]], origin: Any, domain: Any) -> "SDFG":
        raise NotImplementedError
