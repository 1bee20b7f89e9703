"""The IR as text. The text holds everything but spans, so it also serves as the IR's identity."""

from collections.abc import Iterable, Iterator

from stencilgen.ir.nodes import (
    CENTRE,
    Access,
    Assign,
    Block,
    Bound,
    Call,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Level,
    Literal,
    Range,
    Region,
    Scalar,
    Stencil,
    Stmt,
    Unmasked,
    While,
)
from stencilgen.ir.operators import ARITHMETIC, COMPARISONS
from stencilgen.ir.types import DType, Op

_INFIX = ARITHMETIC | COMPARISONS | {Op.AND, Op.OR}
_UNMARKED = (DType.BOOL, DType.INT64, DType.FLOAT64)


def format_expr(expr: Expr, nested: bool = False) -> str:
    match expr:
        case Literal(value, dtype):
            return repr(value) if dtype in _UNMARKED else f"{value!r}:{dtype}"
        case Scalar(name):
            return name
        case Level(dtype, axis):
            return f"<{'ijk'[axis]}:{dtype}>"
        case Access(name, _, offset, level, index):
            vertical = str(offset[K]) if level is None else f"at {format_expr(level)}"
            place = "" if offset == CENTRE and level is None else f"[{offset[I]}, {offset[J]}, {vertical}]"
            subscripts = f"[{', '.join(map(format_expr, index))}]"
            return name + place + (f".{'inside' if expr.is_inside else 'A'}{subscripts}" if index else "")
        case Call(op, args, dtype):
            if op not in _INFIX:
                return f"{dtype if op is Op.CAST else op.value}({', '.join(map(format_expr, args))})"
            text = f" {op.value} ".join(format_expr(arg, nested=True) for arg in args)
            return f"({text})" if nested else text


def format_range(limits: Range) -> str:
    def bound(end: Bound | None) -> str:
        if end is None:
            return ""
        return f"end{end.offset or '':{'+' if end.offset else ''}}" if end.from_end else str(end.offset)

    return f"{bound(limits.start)}:{bound(limits.stop)}"


def format_statements(body: Iterable[Stmt], indent: str = "") -> Iterator[str]:
    for stmt in body:
        match stmt:
            case Assign(target, value):
                yield f"{indent}{format_expr(target)} = {format_expr(value)}"
                continue
            case If(condition):
                yield f"{indent}if {format_expr(condition)}:"
            case While(condition):
                yield f"{indent}while {format_expr(condition)}:"
            case Region(box):
                yield f"{indent}region [{', '.join(map(format_range, box))}]:"
            case Unmasked():
                yield f"{indent}unmasked:"
        yield from format_statements(stmt.body, indent + "  ")
        if isinstance(stmt, If) and stmt.otherwise:
            yield f"{indent}else:"
            yield from format_statements(stmt.otherwise, indent + "  ")


def _declaration(item: Field | Scalar) -> str:
    if isinstance(item, Scalar):
        return f"{item.name}: {item.dtype}"
    dims = ["".join("IJK"[axis] for axis in item.axes), *map(str, item.data_dims)]
    return f"{item.name}: {item.dtype}[{', '.join(dims)}]"


def _header(block: Block) -> str:
    words = zip(("from", "below"), block.limits, strict=True)
    limits = "".join(f" {word} {format_expr(limit)}" for word, limit in words if limit is not None)
    return f"{block.order.name.lower()} [{format_range(block.interval)}]{limits}:"


def format_stencil(stencil: Stencil) -> str:
    lines = [f"stencil {stencil.name!r}({', '.join(map(_declaration, stencil.parameters))}):"]
    if stencil.min_levels:
        lines.append(f"  needs {stencil.min_levels} levels")
    if any(stencil.min_columns):
        lines.append(f"  needs {stencil.min_columns} columns")
    lines += [f"  temporary {_declaration(temporary)}" for temporary in stencil.temporaries]
    lines += [f"  invariant {name} = {format_expr(value)}" for name, value in stencil.invariants]
    for block in stencil.blocks:
        lines += [f"  {_header(block)}", *format_statements(block.body, "    ")]
    return "\n".join(lines)
