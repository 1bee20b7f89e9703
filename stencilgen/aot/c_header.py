"""Writes a bundle's header, for C99 and C++. Its functions put their arguments in the library's words."""

from collections.abc import Sequence

from stencilgen.aot import mpi_sources
from stencilgen.aot.manifest import (
    HAS_DOMAIN,
    HAS_SETTINGS_WORD,
    MOST_DIMENSIONS,
    STATE_WORD,
    VALIDATE,
    Status,
    free_symbol,
    wait_function,
)
from stencilgen.aot.signatures import CArgument, Signature, StateNames
from stencilgen.compiler.codegen.text import Lines, value_type
from stencilgen.ir.types import DType

_FIELDS = "\n".join(f"STENCILGEN_FIELD({dtype}, {value_type(dtype)})" for dtype in DType)
_STATUSES = ",\n".join(
    f"  STENCILGEN_{each.name} = {each.value}" for each in Status if each <= Status.STOPPED
)
_SHARED = f"""\
#ifndef STENCILGEN_FORMAT_1
#define STENCILGEN_FORMAT_1

enum {{
{_STATUSES}
}};

/* `data` points to the element at index 0 of each dimension, and strides count elements. The dimensions are
   the field's axes in the order I, J, K, and then its data dimensions. `origin` is the index of the domain's
   first point along each of those axes. A program ignores it. */
#define STENCILGEN_FIELD(name, type) \\
  typedef struct {{ \\
    type* data; \\
    int64_t shape[{MOST_DIMENSIONS}], strides[{MOST_DIMENSIONS}], origin[3]; \\
  }} stencilgen_##name##_field; \\
  static inline void stencilgen_put_##name(int64_t* words, const stencilgen_##name##_field* field, \\
                                           int rank, int axes) {{ \\
    int n; \\
    if (!field) return; \\
    words[0] = (int64_t)(intptr_t)field->data; \\
    for (n = 0; n < rank; ++n) words[1 + n] = field->shape[n]; \\
    for (n = 0; n < rank; ++n) words[1 + rank + n] = (int64_t)((uint64_t)field->strides[n] * sizeof(type)); \\
    for (n = 0; n < axes; ++n) words[1 + 2 * rank + n] = field->origin[n]; \\
  }}
{_FIELDS}

static inline void stencilgen_put_domain(int64_t* words, const int64_t* domain) {{
  words[0] = domain ? {VALIDATE | HAS_DOMAIN} : {VALIDATE};
  if (domain) memcpy(words + 1, domain, 3 * sizeof *domain);
}}

static inline int64_t stencilgen_word(double real) {{
  int64_t word;
  memcpy(&word, &real, sizeof word);
  return word;
}}

static inline double stencilgen_real(int64_t word) {{
  double real;
  memcpy(&real, &word, sizeof real);
  return real;
}}

#endif

/* Apart from the others, which an older bundle's header may have declared. */
#define STENCILGEN_CHECK_FAILED {Status.CHECK_FAILED.value}
#define STENCILGEN_RANKS_FAILED {Status.RANKS_FAILED.value}"""
_MADE = "INT64_C(0x5f3c7a91d2e48b67)"
"""Marks a state that `create` has made. One that is filled by hand may have anything in the other members."""


def write_header(bundle: str, signatures: Sequence[Signature], is_gpu: bool) -> str:
    out, is_on_grid = Lines(), any(signature.entry.ranks for signature in signatures)
    out.add(
        "/* Written by `stencilgen compile`. Each function returns STENCILGEN_OK, or what went wrong. */",
        f"#ifndef STENCILGEN_BUNDLE_{bundle}\n#define STENCILGEN_BUNDLE_{bundle}\n",
        "#include <stdbool.h>\n#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n",
        *["#include <mpi.h>\n"] * is_on_grid,
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        _SHARED,
        *["\n" + mpi_sources.IN_C] * is_on_grid,
        "\n/* Why this thread's latest failed call has failed. */",
        f"const char* {bundle}_message(void);",
    )
    if is_gpu:
        out.add("\n/* Waits for the stream, and reports a fault in any of this thread's calls. */")
        out.add(f"int {wait_function(bundle)}(void* stream);")
    for signature in signatures:
        out.add("", f"int {signature.entry.symbol}(void*, int64_t*);", "")
        if names := signature.names:
            _write_types(out, signature, names)
            _write_free(out, bundle, signature, names)
            _write_create(out, signature, names)
        out.add("/*", *(f" * {line}" for line in signature.comment()), " */")
        for function, state in signature.functions().items():
            _write_function(out, signature, function, state, is_gpu)
    out.add("\n#ifdef __cplusplus\n}\n#endif\n#endif\n")
    return str(out)


def _type(argument: CArgument) -> str:
    parameter = argument.parameter
    return value_type(parameter.type) if parameter.rank is None else f"stencilgen_{parameter.dtype}_field"


def _put(argument: CArgument, value: str, pointer: str) -> str:
    parameter = argument.parameter
    if parameter.rank is None:
        word = f"stencilgen_word({value})" if parameter.type.is_float else value
        return f"sg_words[{argument.word}] = {word};"
    sizes = f"{parameter.rank}, {len(parameter.axes)}"
    return f"stencilgen_put_{parameter.dtype}(sg_words + {argument.word}, {pointer}, {sizes});"


def _get(word: int, dtype: DType) -> str:
    decode = "stencilgen_real" if dtype.is_float else ""
    return f"({value_type(dtype)}){decode}(sg_words[{word}])"


def _write_types(out: Lines, signature: Signature, names: StateNames) -> None:
    if signature.settings:
        with out.block("typedef struct", f" {names.settings_type};\n"):
            out.add(*(f"{_type(setting)} {setting.name};" for setting in signature.settings))
    with out.block("typedef struct", f" {names.type};\n"):
        out.add(*(f"{_type(member)} {member.name};" for member in signature.state))
        out.add(f"/* Only {names.create} sets the rest. */")
        if signature.settings:
            out.add(f"{names.settings_type}* {names.settings};")
        if signature.entry.ranks:
            out.add(f"int64_t {names.first}[2], {names.last}[2]; /* this rank's columns, counted from 0 */")
        out.add("int64_t sg_handle, sg_mark;")


def _write_free(out: Lines, bundle: str, signature: Signature, names: StateNames) -> None:
    out.add(f"int {free_symbol(bundle)}(void*, int64_t*);", "")
    out.add(f"/* Frees what {names.create} has made, and zeroes the state. Any other state is left alone. */")
    with out.block(f"static inline int {names.free}({names.type}* state)", "\n"):
        out.add("int status;", f"if (!state || state->sg_mark != {_MADE}) return STENCILGEN_OK;")
        out.add(f"status = {free_symbol(bundle)}(NULL, &state->sg_handle);")
        out.add(*[f"free(state->{names.settings});"] * bool(signature.settings))
        out.add("memset(state, 0, sizeof *state);", "return status;")


def _write_create(out: Lines, signature: Signature, names: StateNames) -> None:
    entry = signature.entry
    out.add(f"int {entry.create_symbol}(void*, int64_t*);", "")
    out.add("/* Makes a state like the example's, with arrays of its own. */")
    with out.block(
        f"static inline int {names.create}({names.type}* state{', MPI_Comm comm' * bool(entry.ranks)})", "\n"
    ):
        out.add(f"int64_t sg_words[{entry.words + 4}] = {{0}};", "int status;")
        out.add("memset(state, 0, sizeof *state);")
        if entry.ranks:
            out.add("sg_words[0] = (int64_t)(intptr_t)stencilgen_mpi;", "sg_words[1] = MPI_Comm_c2f(comm);")
        out.add(f"if ((status = {entry.create_symbol}(NULL, sg_words))) return status;")
        out.add(f"state->sg_handle = sg_words[{STATE_WORD}];", f"state->sg_mark = {_MADE};")
        for member in signature.state:
            _write_new_member(out, member, entry.halo)
        if entry.ranks:
            out.add(f"memcpy(state->{names.first}, sg_words + {entry.words}, 2 * sizeof *sg_words);")
            out.add(f"memcpy(state->{names.last}, sg_words + {entry.words + 2}, 2 * sizeof *sg_words);")
        if signature.settings:
            settings = f"state->{names.settings}"
            out.add(f"{settings} = ({names.settings_type}*)malloc(sizeof *{settings});")
            out.add(f"if (!{settings}) return {names.free}(state), STENCILGEN_OUT_OF_MEMORY;")
            for name, parameter, word, *_ in signature.settings:
                out.add(f"{settings}->{name} = {_get(word, parameter.type)};")
        out.add("return STENCILGEN_OK;")


def _write_new_member(out: Lines, member: CArgument, halo: Sequence[int]) -> None:
    parameter, word, target = member.parameter, member.word, f"state->{member.name}"
    if parameter.rank is None:
        out.add(f"{target} = {_get(word, parameter.type)};")
        return
    out.add(f"{target}.data = ({value_type(parameter.type)}*)(intptr_t)sg_words[{word}];")
    for n in range(parameter.rank):
        stride = f"sg_words[{word + 1 + parameter.rank + n}] / {parameter.type.size}"
        out.add(f"{target}.shape[{n}] = sg_words[{word + 1 + n}], {target}.strides[{n}] = {stride};")
    if parameter.is_on_grid:
        out.add(f"{target}.origin[0] = {halo[0]}, {target}.origin[1] = {halo[1]};")


def _write_function(
    out: Lines, signature: Signature, function: str, names: StateNames | None, is_gpu: bool
) -> None:
    entry, is_stencil = signature.entry, signature.entry.backend is not None
    declared = [f"{names.type}* state"] if names else []
    for each in signature.arguments:
        kind = f"const {_type(each)}*" if each.parameter.rank else _type(each)
        declared.append(f"{kind} {each.name}")
    declared += [f"{value_type(result.dtype)}* {result.name}" for result in signature.results]
    declared += ["const int64_t* domain"] * is_stencil + ["void* stream"] * is_gpu
    with out.block(f"static inline int {function}({', '.join(declared) or 'void'})"):
        out.add(f"int64_t sg_words[{entry.words}] = {{0}};", "int status;")
        if names:
            out.add(f"{names.type} sg_old;", "memset(&sg_old, 0, sizeof sg_old);")
            out.add("if (state) sg_old = *state;")
            with out.block(f"if (sg_old.sg_mark == {_MADE})"):
                out.add(f"sg_words[{STATE_WORD}] = sg_old.sg_handle;", f"sg_words[{HAS_SETTINGS_WORD}] = 1;")
                out.add(
                    *(_put(each, f"sg_old.{names.settings}->{each.name}", "") for each in signature.settings)
                )
        if is_stencil:
            out.add("stencilgen_put_domain(sg_words, domain);")
        out.add(*(_put(each, f"sg_old.{each.name}", f"&sg_old.{each.name}") for each in signature.state))
        out.add(*(_put(each, each.name, each.name) for each in signature.arguments))
        out.add(f"status = {entry.symbol}({'stream' if is_gpu else 'NULL'}, sg_words);")
        if signature.state:
            with out.block("if (state && (status == STENCILGEN_OK || status == STENCILGEN_STOPPED))"):
                _write_state(out, signature)
        for name, dtype, word in signature.results:
            out.add(f"if ({name} && status == STENCILGEN_OK) *{name} = {_get(word, dtype)};")
        out.add("return status;")


def _write_state(out: Lines, signature: Signature) -> None:
    """Updates the state's numbers from the library's outputs, and swaps its arrays as the program did."""
    for member in signature.state:
        if member.parameter.rank is None:
            out.add(f"state->{member.name} = {_get(member.output, member.parameter.type)};")
        for other in signature.like(member):
            swap = f"state->{member.name} = sg_old.{other.name}"
            out.add(f"if (sg_words[{member.output}] == {other.word}) {swap};")
