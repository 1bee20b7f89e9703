"""Writes a bundle's Fortran 2008 module.

It finds strides from the addresses of elements, so the library depends on no compiler's array descriptors.
"""

import textwrap
from collections.abc import Iterator, Sequence

from stencilgen.aot import mpi_sources
from stencilgen.aot.fortran_pointers import pointer_layout
from stencilgen.aot.manifest import (
    HAS_DOMAIN,
    HAS_SETTINGS_WORD,
    STATE_WORD,
    VALIDATE,
    Status,
    free_symbol,
    wait_function,
)
from stencilgen.aot.signatures import CArgument, Signature, StateNames
from stencilgen.aot.text import FROM_C_BINDING
from stencilgen.compiler.codegen.text import value_type
from stencilgen.info import AccessKind
from stencilgen.ir.types import DType

_PLACING = f"""\
recursive subroutine sg_put_domain(words, domain)
  integer(c_int64_t), intent(inout) :: words(0:)
  integer, intent(in), optional :: domain(3)
  words(0) = merge({VALIDATE | HAS_DOMAIN}, {VALIDATE}, present(domain))
  if (present(domain)) words(1:3) = domain
end subroutine

recursive subroutine sg_put_origin(words, axes, origin, lbounds, own)
  integer(c_int64_t), intent(out) :: words(:)
  integer, intent(in) :: axes(:)
  integer, intent(in), optional :: origin(3), lbounds(3), own(:)
  words = 1
  if (present(origin)) words = origin(axes)
  if (present(own)) then
    words = words - own
  else if (present(lbounds)) then
    words = words - lbounds(axes)
  else
    words = words - 1
  end if
end subroutine
"""
_WAITING = """\
! Waits for the stream, and reports a fault in any of this thread's calls.
recursive subroutine {}(stream, status, message)
  type(c_ptr), intent(in), optional :: stream
  integer, intent(out), optional :: status
  character(*), intent(out), optional :: message
  type(c_ptr) :: sg_stream
  sg_stream = c_null_ptr
  if (present(stream)) sg_stream = stream
  call sg_finish(sg_wait(sg_stream), status, message)
end subroutine

"""
_FINISHING = """\
recursive subroutine sg_finish(code, status, message)
  integer(c_int), intent(in) :: code
  integer, intent(out), optional :: status
  character(*), intent(out), optional :: message
  character(kind=c_char), pointer :: letters(:)
  character(1024) :: text
  integer :: n
  if (present(status)) status = code
  if (present(message)) message = ""
  if (code == 0) return
  call c_f_pointer(sg_message(), letters, [len(text)])
  text = ""
  do n = 1, len(text)
    if (letters(n) == c_null_char) exit
    text(n:n) = letters(n)
  end do
  if (present(message)) message = text
  if (present(status)) return
  write (error_unit, "(a)") trim(text)
  flush (error_unit)
  error stop 1
end subroutine
"""
_OUTCOME = {
    "status": "integer, intent(out), optional :: status",
    "message": "character(*), intent(out), optional :: message",
}


def write_module(bundle: str, signatures: Sequence[Signature], is_gpu: bool) -> str:
    parameters = (parameter for signature in signatures for parameter in signature.entry.parameters)
    fields = {(p.type, p.rank) for p in parameters if p.rank is not None}
    is_on_grid = any(signature.entry.ranks for signature in signatures)
    head = [f"use, intrinsic :: iso_c_binding, only: {', '.join(FROM_C_BINDING)}"]
    head += ["use, intrinsic :: iso_fortran_env, only: error_unit", "implicit none", "private"]
    head += [f"public :: {name}" for signature in signatures for name in _public(signature)]
    head += ["public :: sg_mpi  ! gfortran drops a private one, though its address is taken"] * is_on_grid
    head += [f"public :: {wait_function(bundle)}"] * is_gpu
    head += ["", *(line for signature in signatures for line in _state_type(signature))]
    head += ["interface", *_indented(_interfaces(bundle, signatures, is_gpu)), "end interface"]
    body = [line for signature in signatures for line in _subroutines(bundle, signature, is_gpu)]
    body += mpi_sources.IN_FORTRAN.splitlines() * is_on_grid
    body += [line for dtype, rank in sorted(fields) for line in _put_array(dtype, rank)]
    body += _WAITING.format(wait_function(bundle)).splitlines() * is_gpu
    has_stencils = any(signature.entry.backend for signature in signatures)
    body += (_PLACING * has_stencils + "\n" + _FINISHING).splitlines()
    lines = [
        "! Written by `stencilgen compile`. Without `status`, a failed call prints why, and stops.",
        f"module {bundle}",
        *_indented(head),
        "contains",
        *_indented(body),
        "end module\n",
    ]
    return "\n".join(map(_continued, lines))


def _public(signature: Signature) -> Iterator[str]:
    yield from signature.functions()
    if names := signature.names:
        yield names.type
        yield from [names.settings_type] * bool(signature.settings)
        yield from [] if _inexpressible(signature) else [names.create, names.free]


def _inexpressible(signature: Signature) -> list[str]:
    """The arrays of a state to which Fortran cannot make a pointer."""
    return [name for name, array, *_ in signature.state if array.rank and not pointer_layout(array)]


def _indented(lines: Iterator[str] | list[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _continued(line: str) -> str:
    """Breaks a line that is too long for Fortran, which allows 132 characters."""
    if len(line) <= 128:
        return line
    return " &\n".join(textwrap.wrap(line, 128, subsequent_indent=" " * 8, break_long_words=False))


def _type(dtype: DType) -> str:
    kind = "real" if dtype.is_float else "integer" if dtype.is_int else "logical"
    return f"{kind}(c_{value_type(dtype)})"


def _any_shape(rank: int | None) -> str:
    return f"({','.join(':' * rank)})" if rank else ""


def _interfaces(bundle: str, signatures: Sequence[Signature], is_gpu: bool) -> Iterator[str]:
    if is_gpu:
        yield f'integer(c_int) function sg_wait(stream) bind(c, name="{wait_function(bundle)}")'
        yield from ("  import", "  type(c_ptr), value :: stream", "end function")
    yield f'type(c_ptr) function sg_message() bind(c, name="{bundle}_message")'
    yield from ("  import", "end function")
    creators = [signature.entry.create_symbol for signature in signatures if signature.names]
    runners = [signature.entry.symbol for signature in signatures]
    for symbol in (*runners, *creators, *[free_symbol(bundle)] * bool(creators)):
        yield f'integer(c_int) function {symbol}(stream, words) bind(c, name="{symbol}")'
        yield from _indented(["import", "type(c_ptr), value :: stream", "integer(c_int64_t) :: words(*)"])
        yield "end function"


def _component(member: CArgument) -> str:
    name, parameter = member.name, member.parameter
    if parameter.rank:
        return f"  {_type(parameter.type)}, pointer :: {name}{_any_shape(parameter.rank)} => null()"
    return f"  {_type(parameter.type)} :: {name} = {'.false.' if parameter.type is DType.BOOL else '0'}"


def _state_type(signature: Signature) -> Iterator[str]:
    if not (names := signature.names):
        return
    if signature.settings:
        yield from (f"type {names.settings_type}", *map(_component, signature.settings), "end type", "")
    yield from (f"type {names.type}", *map(_component, signature.state))
    yield f"  ! Only {names.create} sets the rest."
    if signature.settings:
        yield f"  type({names.settings_type}), pointer :: {names.settings} => null()"
    if signature.entry.ranks:
        yield f"  integer :: {names.first}(2) = 1, {names.last}(2) = 0  ! this rank's columns"
    yield from ("  integer(c_int64_t), private :: sg_handle = 0", "end type", "")


def _subroutines(bundle: str, signature: Signature, is_gpu: bool) -> Iterator[str]:
    """The public subroutines of one entry."""
    if signature.names and (arrays := _inexpressible(signature)):
        yield f"! There is no {signature.names.create}: no pointer has the strides of {arrays[0]}."
    elif signature.names:
        yield from _create(signature, signature.names)
        yield from _free(bundle, signature, signature.names)
    yield from (f"! {line}" for line in signature.comment())
    for function, names in signature.functions().items():
        yield from _subroutine(signature, function, names, is_gpu)


def _create(signature: Signature, names: StateNames) -> Iterator[str]:
    entry = signature.entry
    dummies = {"state": f"type({names.type}), intent(out) :: state"}
    dummies |= {"comm": "integer, intent(in) :: comm"} if entry.ranks else {}
    dummies |= _OUTCOME
    body = [
        f"integer(c_int64_t) :: sg_words(0:{entry.words + 3})",
        "integer(c_int) :: sg_code",
        *["type(c_funptr) :: sg_entry"] * bool(entry.ranks),
        "sg_words = 0",
    ]
    if entry.ranks:
        # Without the variable, gfortran -O0 puts the address in read-only memory, and the linker warns.
        body += ["sg_entry = c_funloc(sg_mpi)", "sg_words(0) = transfer(sg_entry, sg_words(0))"]
        body += ["sg_words(1) = comm"]
    body += [f"sg_code = {entry.create_symbol}(c_null_ptr, sg_words)"]
    body += ["call sg_finish(sg_code, status, message)", "if (sg_code /= 0) return"]
    body += [f"state%sg_handle = sg_words({STATE_WORD})"]
    if entry.ranks:
        body += [f"state%{names.first} = int(sg_words({entry.words}:{entry.words + 1})) + 1"]
        body += [f"state%{names.last} = int(sg_words({entry.words + 2}:{entry.words + 3})) + 1"]
    for member in signature.state:
        body += _new_member(member, f"state%{names.first}", entry.halo)
    body += [f"allocate (state%{names.settings})"] * bool(signature.settings)
    for name, parameter, word, *_ in signature.settings:
        body += [f"state%{names.settings}%{name} = {_get(word, parameter.type)}"]
    yield "! Makes a state like the example's, with arrays of its own."
    yield f"recursive subroutine {names.create}({', '.join(dummies)})"
    yield from _indented(["use, intrinsic :: iso_c_binding, only: c_funloc, c_funptr"] * bool(entry.ranks))
    yield from (*_indented([*dummies.values(), *body]), "end subroutine", "")


def _new_member(member: CArgument, first: str, halo: Sequence[int]) -> Iterator[str]:
    """Sets a number, or points to an array. A grid's field gets the whole grid's indices."""
    parameter, word, target = member.parameter, member.word, f"state%{member.name}"
    if parameter.rank is None:
        yield f"{target} = {_get(word, parameter.type)}"
        return
    point = f"call c_f_pointer(transfer(sg_words({word}), c_null_ptr), {target}"
    if parameter.is_on_grid:
        bounds = [f"{first}({1 + n}) - {width}:" for n, width in enumerate(halo)] + ["1:"] * (
            parameter.rank - 2
        )
        yield f"{point}, sg_words({word + 1}:{word + parameter.rank}))"
        yield f"{target}({', '.join(bounds)}) => {target}"
        return
    layout = pointer_layout(parameter)
    assert layout
    if layout.is_permuted:
        yield f"! Its dimensions are the example's in the order {[1 + axis for axis in layout.order]}."
    sizes = [parameter.shape[axis] for axis in layout.order]
    sections = (f":{(size - 1) * step + 1}:{step}" for size, step in zip(sizes, layout.steps, strict=True))
    yield f"{point}, [{', '.join(f'{extent}_c_int64_t' for extent in layout.extents)}])"
    yield f"{target} => {target}({', '.join(sections)})"


def _free(bundle: str, signature: Signature, names: StateNames) -> Iterator[str]:
    body = [f"type({names.type}), intent(inout) :: state", *_OUTCOME.values()]
    body += ["integer(c_int64_t) :: sg_words(1)", "sg_words = state%sg_handle", "if (sg_words(1) /= 0) then"]
    body += [f"  deallocate (state%{names.settings})"] * bool(signature.settings)
    body += [f"  state = {names.type}()", "end if"]
    body += [f"call sg_finish({free_symbol(bundle)}(c_null_ptr, sg_words), status, message)"]
    yield f"! Frees what {names.create} has made, and empties the state. Any other state is left alone."
    yield f"recursive subroutine {names.free}(state, status, message)"
    yield from (*_indented(body), "end subroutine", "")


def _subroutine(signature: Signature, function: str, names: StateNames | None, is_gpu: bool) -> Iterator[str]:
    entry, arguments = signature.entry, signature.arguments
    dummies = {"state": f"type({names.type}), intent(inout) :: state"} if names else {}
    for name, parameter, *_ in arguments:
        traits = [f"intent({'inout' if parameter.access & AccessKind.WRITE else 'in'})"]
        traits += ["target"] * bool(parameter.rank) + ["optional"] * (not parameter.access)
        dummies[name] = f"{_type(parameter.type)}, {', '.join(traits)} :: {name}{_any_shape(parameter.rank)}"
    dummies |= {name: f"{_type(dtype)}, intent(out) :: {name}" for name, dtype, _ in signature.results}
    sizes = dict.fromkeys(("domain", "origin", "lbounds"), 3) if entry.backend else {}
    sizes |= {each.lbound: len(each.parameter.axes) for each in arguments if each.lbound}
    dummies |= {name: f"integer, intent(in), optional :: {name}({size})" for name, size in sizes.items()}
    dummies |= {"stream": "type(c_ptr), intent(in), optional :: stream"} if is_gpu else {}
    dummies |= _OUTCOME
    yield f"recursive subroutine {function}({', '.join(dummies)})"
    yield from _indented([*dummies.values(), *_body(signature, names, is_gpu)])
    yield from ("end subroutine", "")


def _body(signature: Signature, names: StateNames | None, is_gpu: bool) -> Iterator[str]:
    entry = signature.entry
    if names and signature.state:
        yield f"type({names.type}) :: sg_old"
    yield from (f"integer(c_int64_t) :: sg_words(0:{entry.words - 1})", "integer(c_int) :: sg_code")
    yield from ("type(c_ptr) :: sg_stream", "sg_words = 0", "sg_stream = c_null_ptr")
    if is_gpu:
        yield "if (present(stream)) sg_stream = stream"
    if entry.backend:
        yield "call sg_put_domain(sg_words, domain)"
    for each in signature.state:
        yield from _put(each, f"state%{each.name}")
    if names:
        yield from ("if (state%sg_handle /= 0) then", *_indented(_put_made(signature, names)), "end if")
    for each in signature.arguments:
        yield from _put(each, each.name)
    yield f"sg_code = {entry.symbol}(sg_stream, sg_words)"
    if signature.state:
        yield f"if (sg_code == {Status.OK.value} .or. sg_code == {Status.STOPPED.value}) then"
        yield "  sg_old = state"
        for member in signature.state:
            if member.parameter.rank is None:
                yield f"  state%{member.name} = {_get(member.output, member.parameter.type)}"
            for other in signature.like(member):
                swap = f"state%{member.name} => sg_old%{other.name}"
                yield f"  if (sg_words({member.output}) == {other.word}) {swap}"
        yield "end if"
    yield from (f"{name} = {_get(word, dtype)}" for name, dtype, word in signature.results)
    yield "call sg_finish(sg_code, status, message)"


def _put_made(signature: Signature, names: StateNames) -> Iterator[str]:
    """The words that only a state from `create` has. Its arrays' dimensions get the example's order again."""
    yield from (f"sg_words({STATE_WORD}) = state%sg_handle", f"sg_words({HAS_SETTINGS_WORD}) = 1")
    for each in signature.settings:
        yield from _put(each, f"state%{names.settings}%{each.name}")
    for _, array, word, *_ in signature.state:
        if array.rank and (layout := pointer_layout(array)) and layout.is_permuted:
            sizes = [word + 1 + layout.order.index(axis) for axis in range(array.rank)]
            strides = [place + array.rank for place in sizes]
            yield f"sg_words({word + 1}:{word + 2 * array.rank}) = sg_words({sizes + strides})"


def _put(argument: CArgument, value: str) -> Iterator[str]:
    parameter, word = argument.parameter, argument.word
    is_optional = not parameter.access and not parameter.is_state
    if_given = f"if (present({value})) " if is_optional else ""
    if parameter.rank is None:
        if parameter.type.is_float:
            bits = f"transfer(real({value}, c_double), 0_c_int64_t)"
        else:
            bits = value if parameter.type.is_int else f"merge(1, 0, {value})"
        yield f"{if_given}sg_words({word}) = {bits}"
        return
    yield f"{if_given}call sg_put_{parameter.dtype}_{parameter.rank}(sg_words({word}:), {value})"
    if parameter.axes:
        words = f"sg_words({word + 1 + 2 * parameter.rank}:{word + parameter.words - 1})"
        axes = [" IJK".index(axis) for axis in parameter.axes]
        yield f"call sg_put_origin({words}, {axes}, origin, lbounds, {argument.lbound})"


def _get(word: int, dtype: DType) -> str:
    if dtype.is_float:
        return f"real(transfer(sg_words({word}), 0.0_c_double), c_{value_type(dtype)})"
    return f"int(sg_words({word}), c_{value_type(dtype)})" if dtype.is_int else f"sg_words({word}) /= 0"


def _put_array(dtype: DType, rank: int) -> Iterator[str]:
    """What fills an array's words. Only a pointer dummy gets gfortran's strides of `cells%t`."""

    def address(stepped: int | None) -> str:
        indices = ", ".join(f"low({1 + n})" + " + 1" * (n == stepped) for n in range(rank))
        return f"transfer(c_loc(array({indices})), words(0))"

    yield f"recursive subroutine sg_put_{dtype}_{rank}(words, array)"
    yield "  integer(c_int64_t), intent(inout) :: words(0:)"
    yield f"  {_type(dtype)}, pointer, intent(in) :: array{_any_shape(rank)}"
    yield f"  integer(c_int64_t) :: low({rank})"
    yield "  if (.not. associated(array)) return"
    yield "  low = lbound(array, kind=c_int64_t)"
    yield f"  words(1:{rank}) = shape(array, c_int64_t)"
    yield f"  if (any(words(1:{rank}) == 0)) return"
    yield f"  words(0) = {address(None)}"
    for n in range(rank):
        yield f"  if (words({1 + n}) > 1) words({1 + rank + n}) = {address(n)} - words(0)"
    yield from ("end subroutine", "")
