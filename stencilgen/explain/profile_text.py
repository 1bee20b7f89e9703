"""The text of a profile: where the time went, what held each kernel back, and what to do."""

import enum
from collections.abc import Mapping, Sequence

from stencilgen.compiler.hardware.machine import Machine
from stencilgen.errors import counted
from stencilgen.explain.kernel_profile import KernelProfile
from stencilgen.explain.text import advice, duration, listed, short_place, short_title, table
from stencilgen.ir.modes import Device

_COLUMNS = ("", "kernel", "at", "calls", "time", "share", "a call", "GB/s", "Gflop/s", "limit")
_NEAR_A_ROOF = 0.4
_SHORT_CALL = 1e-5
"""Seconds. Starting a kernel and timing it take a good part of this."""
_NOTABLE_SHARE = 0.15


class _Limit(enum.Enum):
    """What holds a kernel back, with the advice for it."""

    MEMORY = (
        "wait for memory, so move fewer bytes: fuse calls in a program, and mark its work arrays with "
        "`stencilgen.scratch`."
    )
    ARITHMETIC = "are busy with arithmetic. `explain()` names the lines that hold most of it."
    LAUNCH = "are so short that starting them counts. Give a call more points, or fuse calls in a program."
    RANKS = (
        "wait for other ranks. Give each rank more points, cores of its own, and as much work as the others."
    )
    PYTHON = "are of functions that a plan has Python call. `program` and `tune()` cannot make those faster."
    OTHER = (
        "are far from the limits of memory and of plain arithmetic. On a compiled backend, try `tune()`, "
        "and see `explain()` for their costliest lines."
    )


def describe_profile(
    kernels: Sequence[KernelProfile], machines: Mapping[Device, Machine], elapsed: float, most_rows: int
) -> str:
    """The report on `kernels`, which come from the slowest, and ran within `elapsed` seconds."""
    total = sum(kernel.seconds for kernel in kernels)
    calls = counted(sum(kernel.calls for kernel in kernels), "call")
    heading = [f"{calls} took {duration(total)} of {duration(elapsed)}. The rest is Python and builds."]
    for device, machine in machines.items():
        rates = (
            f"{machine.bandwidths[-1] / 1e9:.1f} GB/s of memory and {machine.operations / 1e9:.0f} Gflop/s"
        )
        heading.append(f"The {device.name} was measured at {rates}.")

    limits = [_limit(kernel, machines.get(kernel.device)) for kernel in kernels]
    rows: list[Sequence[str]] = [_COLUMNS]
    for number, (kernel, limit) in enumerate(zip(kernels[:most_rows], limits, strict=False), 1):
        names = short_title(kernel.name), short_place(kernel.place)
        speeds = (f"{amount / kernel.seconds / 1e9:.1f}" for amount in (kernel.bytes, kernel.flops))
        limit_name = limit.name.lower() if limit else "-"
        rows.append((str(number), *names, *_times([kernel], total), *speeds, limit_name))
    if rest := kernels[most_rows:]:
        rows.append(("", f"{len(rest)} more", "", *_times(rest, total), "", "", ""))

    items = _advice(kernels, limits, elapsed)
    if rest:
        items.append("`full()`, or the command's `--full`, lists every kernel.")
    sections = ["\n".join(heading), "\n".join(table(rows, right=(0, *range(3, 9))))]
    return "\n\n".join([*sections, advice(items)] if items else sections)


def _times(kernels: Sequence[KernelProfile], total: float) -> tuple[str, ...]:
    calls, seconds = sum(each.calls for each in kernels), sum(each.seconds for each in kernels)
    return str(calls), duration(seconds), f"{seconds / total:.0%}", duration(seconds / calls)


def _limit(kernel: KernelProfile, machine: Machine | None) -> _Limit | None:
    if kernel.is_between_ranks:
        return _Limit.RANKS
    if kernel.is_python_call:
        return _Limit.PYTHON
    if machine is None:
        return None
    if kernel.seconds / kernel.calls < _SHORT_CALL:
        return _Limit.LAUNCH
    of_memory = kernel.bytes / kernel.seconds / machine.bandwidths[-1]
    of_arithmetic = kernel.flops / kernel.seconds / machine.operations
    if max(of_memory, of_arithmetic) < _NEAR_A_ROOF:
        return _Limit.OTHER
    return _Limit.MEMORY if of_memory >= of_arithmetic else _Limit.ARITHMETIC


def _advice(kernels: Sequence[KernelProfile], limits: Sequence[_Limit | None], elapsed: float) -> list[str]:
    """An item for each cause of much of the time, from the largest."""
    total = sum(kernel.seconds for kernel in kernels)
    items = []
    for limit in _Limit:
        numbers = [number for number, each in enumerate(limits, 1) if each is limit]
        seconds = sum(kernels[number - 1].seconds for number in numbers)
        if seconds >= _NOTABLE_SHARE * total:
            rows = f"{'row' if len(numbers) == 1 else 'rows'} {listed([*map(str, numbers)], 4)}"
            items.append(
                (
                    seconds,
                    f"{seconds / total:.0%} of the kernels' time is in {rows}, whose calls {limit.value}",
                )
            )
    if (outside := elapsed - total) >= _NOTABLE_SHARE * elapsed:
        remedy = "`stencilgen.program` removes the Python between calls"
        if all(kernel.is_in_program for kernel in kernels):
            remedy = "a program's `report()` lists the statements that run in Python"
        cause = f"{outside / elapsed:.0%} of all the time is outside kernels."
        items.append(
            (outside, f"{cause} Leave first calls out of the profile, since they build. Then {remedy}.")
        )
    return [item for _, item in sorted(items, reverse=True)]
