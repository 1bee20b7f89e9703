"""The tuning records that a bundle is built with. They come from a file, and never from the cache."""

import math
import os
from dataclasses import replace
from typing import Any, NamedTuple

from stencilgen.building import record_keys, records
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.errors import ArgumentError
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.modes import Device
from stencilgen.ir.program import ProgramIR, Routine


class TunedSchedule(NamedTuple):
    """Tuned choices for the sizes that round to those of `size_class`, or for all if that is empty."""

    choices: Choices | None = None
    size_class: tuple[int, ...] = ()

    def serves(self, domain: Any) -> bool:
        """Whether it is for this domain. It only compares sizes, as `domains.classify` needs."""
        return all(
            math.isqrt(typical**2 // 2) < size <= math.isqrt(2 * typical**2)
            for typical, size in zip(self.size_class, domain, strict=False)
        )


class Tuned:
    """One machine's records. That need not be this one, so a key's device is not compared."""

    def __init__(self, file: str | os.PathLike[str] | None, device: Device, target: str) -> None:
        found = [] if file is None else records.read_exported(file)[1]
        machine = _machine({key.device for key, _ in found}, device, target)
        self._records: dict[tuple[Any, ...], Any] = {
            key[:3]: choices for key, choices in found if key.device == machine
        }
        self._file, self._is_used = file, False

    def schedules(self, routine: Routine, order: tuple[int, ...], domain: Any) -> list[TunedSchedule]:
        """A stencil's schedules; it is frozen if it has a `domain`. A call takes the first that serves it."""
        wanted = record_keys.stencil_key(routine, order, (1, 1, 1), Device.CPU)[:2]
        found = [
            TunedSchedule(choices, key[2]) for key, choices in self._records.items() if key[:2] == wanted
        ]
        found = [each for each in found if domain is None or each.serves(domain)]
        self._is_used |= bool(found)
        return found if domain and found else [*found, TunedSchedule()]

    def kernel_choices(self, spec: KernelSpec) -> Choices | None:
        found: Choices | None = self._find(record_keys.spec_key(spec, Device.CPU))
        return found

    def plan_choices(self, program: ProgramIR) -> PlanChoices:
        """The tuned fusions, without time tiles or chains, whose kernels keep a state for each thread."""
        found = self._find(record_keys.plan_key(replace(program, device=Device.CPU))) or PlanChoices()
        return PlanChoices(fused=found.fused, split=found.split, chain_levels=0)

    def check_used(self) -> None:
        if self._file is not None and not self._is_used:
            raise ArgumentError(
                f"no tuning record in {self._file} is for a kernel of this bundle",
                hint="A record holds for one kind of device, stencil, order of axes and size. Tune again.",
            )

    def _find(self, key: records.RecordKey) -> Any:
        self._is_used |= key[:3] in self._records
        return self._records.get(key[:3])


def _machine(machines: set[str], device: Device, target: str) -> str | None:
    """The one of the records' machines that the bundle is for."""
    if device is Device.GPU:
        fitting = sorted(each for each in machines if each.startswith(f"sm_{target},"))
    elif target == "native" and (own := records.capabilities(device)) in machines:
        return own
    else:
        fitting = sorted(each for each in machines if not each.startswith("sm_"))
    if len(fitting) > 1:
        raise ArgumentError(
            f"the tuning records are for several machines: {'; '.join(fitting)}",
            hint="Export them from a cache in which only one has been tuned.",
        )
    return fitting[0] if fitting else None
