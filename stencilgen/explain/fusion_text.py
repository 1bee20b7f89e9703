"""Says why a program's calls were not fused into fewer kernels."""

from stencilgen.building.record_keys import plan_choices
from stencilgen.explain.calling_lines import CallingLines
from stencilgen.explain.text import place, printable
from stencilgen.ir.launches import effects
from stencilgen.ir.program import Copy, ProgramIR, Reduce, Role, Run, Step
from stencilgen.ir.span import Span
from stencilgen.programs.planning.fuse_calls import fuse_calls
from stencilgen.programs.planning.groups import Group, Grouper
from stencilgen.programs.planning.liveness import Live
from stencilgen.programs.planning.pipeline import ready_to_fuse


def why_apart(program: ProgramIR, lines: CallingLines) -> list[tuple[Span | None, str]]:
    """Plans again, and gives the place and the first obstacle of each call that ends a kernel."""
    chosen, program = plan_choices(program), ready_to_fuse(program)
    reasons: dict[int, tuple[Span | None, str]] = {}

    def witness(run: Run, obstacle: Step | Group | None, live: Live) -> None:
        if obstacle is None:
            reasons.pop(id(run), None)
        elif id(run) not in reasons:
            reasons[id(run)] = run.span, f"{_call(run, lines)} {_reason(program, run, obstacle, live, lines)}"

    fuse_calls(program, chosen, witness)
    return list(reversed(reasons.values()))


def _call(run: Run, lines: CallingLines) -> str:
    stencil = run.routine.stencil
    return f"`{printable(stencil.name)}` at {place(lines.choose(run.span, stencil.span))}"


def _reason(program: ProgramIR, run: Run, obstacle: Step | Group, live: Live, lines: CallingLines) -> str:
    if not isinstance(obstacle, Group):
        kinds: dict[type, str] = {Copy: "copy", Reduce: "reduction"}
        kind = kinds.get(type(obstacle), "number")
        return f"must run before the {kind} at {place(obstacle.span)}"
    grouper, apart = Grouper(program.buffers), f"is apart from {_call(obstacle.calls[-1].run, lines)}:\n  "
    if grouper.prepended(run, obstacle, live):
        return apart + "the cost model expects no gain."
    nothing_live = live.copy()
    nothing_live.boxes = {}
    if grouper.prepended(run, obstacle, nothing_live):
        kept = [program.buffers[part.slot] for part in effects(run).writes if live.meeting(part)]
        hint = " If nothing does, mark it with `stencilgen.scratch`."
        names = ", ".join(f"`{printable(buffer.name)}`" for buffer in kept)
        is_callers = any(buffer.role is Role.GIVEN for buffer in kept)
        return apart + f"{names} would have to stay out of memory, and may be read later." + hint * is_callers
    reason = "in one kernel, a tile would need values that it does not compute, or results would change."
    if run.domain != obstacle.domain:
        reason += f" Their domains are {run.domain} and {obstacle.domain}."
    return apart + reason
