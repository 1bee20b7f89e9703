"""Runs checked calls. This base runs the reference backends; the compiled ones derive from it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.analysis.footprint import Domain
from stencilgen.modes import Device
from stencilgen.reference.memory import Located
from stencilgen.runtime import recording
from stencilgen.runtime.arguments import CheckedCall
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.overlap import shared_inputs

Replay = Callable[[dict[str, Any], Any, Any], bool]


def _never(arguments: dict[str, Any], origin: Any, domain: Any) -> bool:
    return False


class Runner:
    """There is one for each way into a stencil, since each checks its arguments in its own way."""

    is_recorded = False
    """Whether profiles see its calls. They do not see the tuner's."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.replay: Replay = _never
        """Runs a call that is just like an earlier one, without checking it anew. False if there was none."""

    @property
    def is_profiled(self) -> bool:
        return self.is_recorded and bool(recording.active)

    def timed(self, domain: Domain, device: Device = Device.CPU) -> AbstractContextManager[None]:
        if not self.is_profiled:
            return nullcontext()
        return recording.timed(recording.stencil_job(self.interface, domain, device), device)

    def forget(self) -> None:
        """The next call chooses its code anew."""
        self.replay = _never

    def run(self, call: CheckedCall, arguments: dict[str, Any], origin: Any, domain: Any) -> None:
        """`arguments`, `origin` and `domain` are as the user gave them, for `replay` to recognise."""
        raise NotImplementedError

    def repeat(self, call: CheckedCall, arguments: dict[str, Any]) -> None:
        """For a runner that is only ever given one origin and domain with these shapes."""
        if not self.replay(arguments, None, None):
            self.run(call, arguments, None, None)

    def shared_inputs(self, call: CheckedCall) -> list[tuple[str, str]]:
        return shared_inputs(call, self.interface.outputs, self.interface.footprint(call.domain))


class ReferenceRunner(Runner):
    is_recorded = True

    def __init__(
        self,
        interface: Interface,
        execute: Callable[[Mapping[str, Located], Mapping[str, Any], Domain], None],
    ) -> None:
        super().__init__(interface)
        self._execute = execute

    def run(self, call: CheckedCall, arguments: dict[str, Any], origin: Any, domain: Any) -> None:
        call = with_copies(call, {name for name, _ in self.shared_inputs(call)})
        with self.timed(call.domain):
            self._execute(call.fields, call.scalars, call.domain)


def with_copies(call: CheckedCall, names: Iterable[str]) -> CheckedCall:
    copies = {
        name: replace(call.fields[name], array=call.fields[name].array.copy(order="K")) for name in names
    }
    return replace(call, fields=call.fields | copies)


def snapshot(value: Any) -> Any:
    """An origin or domain as it is now, to compare with. What might change unseen equals nothing."""
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(snapshot, value))
    return value if value is None or isinstance(value, int | np.integer) else object()
