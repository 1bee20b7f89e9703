"""The path of a stencil call that its runner has not seen: check it, build its code, run it."""

from collections.abc import Mapping
from typing import Any

from stencilgen.building.graphs import Placement
from stencilgen.building.runners import CompiledRunnerFactory
from stencilgen.building.stencils import DefinedStencil
from stencilgen.errors import GTError
from stencilgen.programs.distribution import DistributedArray
from stencilgen.runtime.checks import unspecified
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.known_calls import Inferred
from stencilgen.runtime.checks.wrappers import as_plain
from stencilgen.runtime.runners.base import Runner
from stencilgen.tuning.session import Tuning, automatic_budget, deadline_after


def check_and_run(
    stencil: DefinedStencil,
    runner: Runner,
    arguments: dict[str, Any],
    origin: Any,
    domain: Any,
    *,
    reorder: bool,
    validate: bool,
    placement: Placement | None = None,
) -> Inferred:
    """Checks a call and runs it. The runner builds the code if it must, and remembers the call."""
    if is_on_grid(stencil, arguments):
        from stencilgen.distributed.calls import call_on_grid

        complete = stencil.with_defaults(arguments)
        return Inferred.of(call_on_grid(stencil, complete, origin, domain, validate))

    # A wrapper, such as xarray's, is remembered by the plain array inside it.
    interface, device = stencil.interface, stencil.backend.device
    try:
        plain = as_plain(interface, arguments, origin, domain, device, reorder=reorder, validate=validate)
    except GTError:
        stencil.check(arguments, origin, domain, reorder, validate)  # which names the first of the faults
        raise
    known = plain[:3] if plain else (arguments, origin, domain)

    with runner.borrowing(plain.owners if plain else {}):
        if plain and not unspecified.may_be_among(known[0]) and (inferred := runner.replay(*known)):
            return inferred
        call = stencil.check(arguments, origin, domain, reorder, validate)
        has_points = all(call.domain)
        if has_points and unspecified.records:
            stencil.claim(call)
        if has_points and (budget := automatic_budget()):
            tune_call(stencil, call, placement, deadline_after(budget), only_once=True)
        runner.run(call, *known)
    return Inferred.of(call)


def is_on_grid(stencil: DefinedStencil, arguments: Mapping[str, Any]) -> bool:
    return any(isinstance(arguments.get(name), DistributedArray) for name in stencil.interface.fields)


def tune_on_grid(
    stencil: DefinedStencil, arguments: dict[str, Any], origin: Any, domain: Any, deadline: float, seed: int
) -> Tuning:
    """Has each rank tune its own share of a call."""
    from stencilgen.distributed.calls import call_on_grid

    results = [Tuning(stencil.name)]

    def tune(own: DefinedStencil, call: CheckedCall, placement: Placement) -> None:
        results.append(tune_call(own, call, placement, deadline, seed))

    call_on_grid(stencil, stencil.with_defaults(arguments), origin, domain, True, tune)
    return results[-1]


def tune_call(
    stencil: DefinedStencil,
    call: CheckedCall,
    placement: Placement | None,
    deadline: float,
    seed: int = 0,
    only_once: bool = False,
) -> Tuning:
    """Searches for a faster schedule for calls like this one, if the stencil is compiled at all."""
    if not (isinstance(stencil.factory, CompiledRunnerFactory) and all(call.domain)):
        return Tuning(stencil.name)
    from stencilgen.tuning.stencils import tune_stencil

    return tune_stencil(stencil.factory, placement, call, deadline, seed, only_once)
