"""Tunes a stencil for one checked call."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stencilgen.building.graphs import Placement
from stencilgen.building.runners import CompiledRunnerFactory
from stencilgen.building.service import Pending
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.overlap import crossings, spans_overlap
from stencilgen.tuning.hardware import find_hardware
from stencilgen.tuning.kernels import kernel_search
from stencilgen.tuning.search import BeamSearch
from stencilgen.tuning.session import LOCK, Tuning, run_search, was_tuned
from stencilgen.tuning.trials import Candidate, Trials


def tune_stencil(
    runners: CompiledRunnerFactory,
    placement: Placement | None,
    call: CheckedCall,
    deadline: float,
    seed: int = 0,
    only_once: bool = False,
) -> Tuning:
    """Searches until `deadline`, and records what wins. With `only_once`, a tuned stencil is left alone."""
    variants, name = runners.variants, runners.variants.options.name
    runner = runners.fixed(placement, choices.DEFAULTS)
    crossings(runners.interface, call)  # which refuses what a call would
    key = variants.record_key(runner.layout(call), call.domain)
    with LOCK:
        is_done = only_once and was_tuned(variants.records, key, choices.Choices)
        if is_done or not runners.interface.footprint(call.domain).writes:
            return Tuning(name)
        search = stencil_search(runners, placement, call, seed)
        return run_search(search, name, choices.DEFAULTS, variants.records, key, deadline)


def stencil_search(
    runners: CompiledRunnerFactory, placement: Placement | None, call: CheckedCall, seed: int
) -> BeamSearch[choices.Choices, Lowered]:
    """The search over the stencil's schedules, which are timed on copies of the call's arrays."""
    variants, interface = runners.variants, runners.interface
    layout = runners.fixed(placement, choices.DEFAULTS).layout(call)

    def make(lowered: Lowered, arrays: Mapping[str, Any]) -> Pending[Candidate]:
        fields = {name: replace(located, array=arrays[name]) for name, located in call.fields.items()}
        own, arguments = replace(call, fields=fields), {**arrays, **call.scalars}
        runner = runners.fixed(placement, lowered.target.choices)

        def candidate(_: object) -> Candidate:
            runner.prepare(own)
            return functools.partial(runner.repeat, own, arguments)

        return variants.start(lowered.target, layout, placement).then(candidate)

    is_read = {name for name in interface.outputs if name in interface.footprint(call.domain).reads}
    trials = Trials(
        {name: located.array for name, located in call.fields.items()},
        make,
        variants.device,
        written=interface.outputs,
        carried=is_read | {output for _, output in spans_overlap(call, interface.outputs)},
        results=interface.outputs,
        is_exact=variants.options.strict,
        seed=seed,
    )
    return kernel_search(
        lambda chosen: variants.lower(variants.target(placement, layout, call.domain, chosen)),
        call.domain,
        variants.device,
        find_hardware(variants.device, variants.options.cache_settings),
        trials,
        seed,
    )
