"""A launch plan as text."""

from collections.abc import Iterable, Iterator, Sequence

from stencilgen.ir.launches import Copies, Graph, Launch, Load, Store, Task, slots_used, title_of
from stencilgen.ir.printer import format_expr
from stencilgen.ir.program import (
    Atom,
    Branch,
    Callback,
    Check,
    Combine,
    Compute,
    Leave,
    LibraryArray,
    LibraryCall,
    Post,
    ProgramBuffer,
    ProgramIR,
    Reduce,
    Repeat,
    Role,
    Step,
    SumBand,
    Swap,
    View,
    Wait,
    steps,
)
from stencilgen.ir.types import Op
from stencilgen.ir.views import format_view


def format_plan(program: ProgramIR, fingerprint: str, slots: Iterable[int]) -> str:
    """A planned program, after a list of the buffers in `slots`."""
    buffers = program.buffers
    lines = [f"plan {fingerprint[:12]} of {program.name!r} on the {program.device.name}"]
    owners: dict[int, str] = {}
    boxes = {slot for step in steps(program.body) if isinstance(step, Post) for slot in slots_used(step)}
    for buffer in (buffers[n] for n in slots if n in boxes or buffers[n].memory not in boxes):
        owner = owners.setdefault(buffer.memory, buffer.name)
        shares = f", {'reuses' if buffer.role is Role.LOCAL else 'overlaps'} {owner}" * (owner != buffer.name)
        lines.append(f"  {buffer.role.value} {buffer.name}: {buffer.dtype}{list(buffer.shape)}{shares}")
    lines += [f"  input {variable.name}: {variable.dtype}" for variable in program.inputs]
    return "\n".join([*lines, *format_steps(program.body, buffers, "  ")])


def format_steps(body: Iterable[Step], buffers: Sequence[ProgramBuffer], indent: str) -> Iterator[str]:
    for step in body:
        match step:
            case Compute(result, value):
                yield f"{indent}{result.name} = {format_expr(value)}"
            case Load(result, source, index):
                yield f"{indent}{result.name} = {_element(source, index, buffers)}"
            case Store(target, index, value):
                yield f"{indent}{_element(target, index, buffers)} = {format_expr(value)}"
            case Swap(moves):
                sides = (", ".join(buffers[move[side]].name for move in moves) for side in (0, 1))
                yield f"{indent}swap {' = '.join(sides)}"
            case Post(_, sends, _, receives):
                for verb, messages in (("send {} bytes to", sends), ("receive {} bytes from", receives)):
                    yield from (f"{indent}{verb.format(size)} rank {peer}" for peer, _, size in messages)
            case Wait():
                yield f"{indent}wait for the messages"
            case Combine(result, op):
                yield f"{indent}{result.name} = {'sum' if op is Op.ADD else op.value} over all ranks"
            case Callback(name, _, reads):
                arrays = dict.fromkeys(buffers[part.slot].name for part in reads)
                yield f"{indent}call back {name}({', '.join(arrays)})"
            case LibraryCall(name, _, _, sources, targets):
                results, operands = (_library_operands(each, buffers) for each in (targets, sources))
                yield f"{indent}{results} = library {name}({operands})"
            case Leave():
                yield f"{indent}leave"
            case Check(condition):
                yield f"{indent}stop unless {format_expr(condition)}"
            case Repeat(trips, inner):
                yield f"{indent}repeat{f' {format_expr(trips)} times' if trips else ''}:"
                yield from format_steps(inner, buffers, indent + "  ")
            case Branch(condition, then, otherwise):
                for header, inner in ((f"if {format_expr(condition)}", then), ("else", otherwise)):
                    yield from [f"{indent}{header}:"] if inner or header != "else" else []
                    yield from format_steps(inner, buffers, indent + "  ")
            case Graph(tasks):
                yield f"{indent}graph:"
                yield from (f"{indent}  {line}" for task in tasks for line in _task(task, buffers))


def _element(view: View, index: Sequence[Atom], buffers: Sequence[ProgramBuffer]) -> str:
    subscript = f"[{', '.join(map(format_expr, index))}]" if index else ""
    return format_view(view, buffers[view.slot].name) + subscript


def _library_operands(operands: Iterable[LibraryArray | Atom], buffers: Sequence[ProgramBuffer]) -> str:
    return ", ".join(
        buffers[each.view.slot].name if isinstance(each, LibraryArray) else format_expr(each)
        for each in operands
    )


def _task(task: Task, buffers: Sequence[ProgramBuffer]) -> Iterator[str]:
    def shown(value: View | Atom) -> str:
        return format_view(value, buffers[value.slot].name) if isinstance(value, View) else format_expr(value)

    facts = [f"stream {task.stream}"]
    for word, numbers in (("after", task.after), ("waits for", task.waits)):
        facts += [f"{word} {' '.join(map(str, numbers))}"] if numbers else []
    work, details = task.work, []
    if isinstance(work, Launch):
        title = f"kernel {work.spec.title}"
        for word, slots in (("reads", task.reads), ("writes", task.writes)):
            details += [f"{word} {', '.join(buffers[slot].name for slot in slots)}"] if slots else []
        details += [f"takes {', '.join(shown(atom) for _, atom in work.scalars)}"] if work.scalars else []
        if tiles := work.tiles:
            widest = tiles.rows + 2 * tiles.reach * (tiles.steps - 1)
            axis = "IJK"[tiles.across]
            details.append(f"in time tiles of {2 * tiles.steps} kernels, {widest} wide along {axis}")
        if link := work.link:
            details.append(f"{'ends' if link.is_last else 'in'} a chain, by tiles of depth {link.levels}")
    elif isinstance(work, Copies):
        title, details = "copy", [f"{shown(copy.target)} = {shown(copy.source)}" for copy in work.copies]
    elif isinstance(work, Reduce):
        source = f"abs({shown(work.source)})" if work.absolute else shown(work.source)
        if isinstance(work, SumBand):
            source = f"bits {work.bits[0]}:{work.bits[1]} below {work.largest.name} of {source}"
        title, details = "reduce", [f"{work.result.name} = {title_of(work)}({source})"]
    else:
        title = "join"
    yield f"{task.number}: {title}  [{'; '.join(facts + ['signals'] * task.signals)}]"
    yield from (f"    {detail}" for detail in details)
