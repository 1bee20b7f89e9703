"""Parses source files, and tells whether a file still holds the text from which Python compiled a function.

Python keeps no copy of that text, so the file is compiled again and the code objects are compared.
"""

import __future__

import ast
import contextlib
import dis
import enum
import functools
import linecache
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any
from zipimport import zipimporter

from stencilgen.compiler.frontend.import_times import is_modified

FUTURE_FLAGS = __future__.annotations.compiler_flag
_WITH_OPERAND = frozenset({*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare})

FunctionNode = ast.FunctionDef | ast.Lambda


class SourceFile:
    """A parsed file. Its tree is shared, and must not be changed. It is empty if the text is not Python."""

    def __init__(self, text: str) -> None:
        self._text = text.removeprefix("\ufeff")
        self._module = ast.Module([], [])
        self._compiled: dict[tuple[ast.stmt | None, int], list[CodeType]] = {}
        # Python has shown the warnings once already.
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            self._module = ast.parse(self._text)

    def functions(self, code: CodeType) -> list[tuple[FunctionNode, ast.stmt]]:
        """The functions with the name and first line of `code`, each with its top-level statement."""
        known = self._lambdas if code.co_name == "<lambda>" else self._definitions
        found = known.get((code.co_name, code.co_firstlineno), [])
        holding = [each for each in found if len(found) > 1 and _holds(each[0], code)]
        return [max(holding, key=lambda each: each[0].col_offset)] if holding else found  # the innermost

    def is_source_of(self, code: CodeType, outermost: ast.stmt, is_rewritten: bool) -> bool:
        """Whether `code` came from this text. If `is_rewritten`, an import hook may have changed it."""
        flags = code.co_flags & FUTURE_FLAGS
        # One statement is less work than the file, and it is how IPython compiles a cell.
        if any(code in self._compile(part, flags) for part in (outermost, None)):
            return True
        if is_modified(code.co_filename):
            return False
        # A .pyc file may come from older text, or from another patch release of Python.
        namesakes = (each for each in self._compile(None, flags) if each.co_qualname == code.co_qualname)
        return is_rewritten or _operations(code) in map(_operations, namesakes)

    @functools.cached_property
    def _definitions(self) -> dict[tuple[str, int], list[tuple[FunctionNode, ast.stmt]]]:
        return self._index(statements_in)

    @functools.cached_property
    def _lambdas(self) -> dict[tuple[str, int], list[tuple[FunctionNode, ast.stmt]]]:
        return self._index(ast.walk)

    def _index(
        self, walk: Callable[[ast.AST], Iterator[ast.AST]]
    ) -> dict[tuple[str, int], list[tuple[FunctionNode, ast.stmt]]]:
        index: dict[tuple[str, int], list[tuple[FunctionNode, ast.stmt]]] = {}
        for outermost in self._module.body:
            for node in walk(outermost):
                if isinstance(node, FunctionNode):
                    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                    index.setdefault((getattr(node, "name", "<lambda>"), first), []).append((node, outermost))
        return index

    def _compile(self, part: ast.stmt | None, flags: int) -> list[CodeType]:
        """The code of one top-level statement, or with None of the whole file."""
        if (part, flags) not in self._compiled:
            source = self._text if part is None else ast.Module([part], [])
            found = []
            with contextlib.suppress(SyntaxError, RecursionError), warnings.catch_warnings(action="ignore"):
                found = list(code_objects(compile(source, "", "exec", flags, dont_inherit=True)))
            self._compiled[part, flags] = found
        return self._compiled[part, flags]


def _holds(function: FunctionNode, code: CodeType) -> bool:
    """Whether the instructions come from within a lambda's body. Python may have kept no columns."""
    if not isinstance(body := function.body, ast.expr):
        return False
    starts = [(line, column or 0) for line, _, column, end in code.co_positions() if line and end]
    if not starts and isinstance(body, ast.Constant):  # an instruction that returns a constant has no place
        has_parameters = bool(code.co_varnames or any(ast.iter_child_nodes(function.args)))
        return not has_parameters and repr(code.co_consts[-1:]) == repr((body.value,))
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return bool(starts) and all(first <= start < last for start in starts)


_parsed_file = functools.lru_cache(maxsize=64)(SourceFile)
_adopted: dict[tuple[str, ...], None] = {}


class NoSource(enum.Enum):
    """Why a function's syntax tree cannot be had."""

    MISSING = "its source is not available, as with `exec`, `python -c` or Python's plain prompt"
    TOO_LONG = "its file holds an expression too long for Python's parser"
    AMBIGUOUS = "it shares its line with another lambda"
    MOVED = "its file has changed since Python read it, and it is no longer on its line"
    CHANGED = "its file has changed since Python read it, or an import hook has rewritten it"


def find_tree(
    code: CodeType, is_rewritten: bool, namespace: dict[str, Any] | None = None
) -> tuple[list[str], FunctionNode] | NoSource:
    """The lines of a function's file and its tree, but only if that is what Python has compiled."""
    linecache.checkcache(code.co_filename)
    found = _find_in(linecache.getlines(code.co_filename, namespace), code, is_rewritten)
    if isinstance(found, NoSource):
        candidates = (_find_in(lines, code, is_rewritten=False) for lines in reversed(adopted_sources()))
        return next((each for each in candidates if not isinstance(each, NoSource)), found)
    return found


def adopt_source(lines: Sequence[str]) -> None:
    """Takes the text of a file that came in a pickle. Its functions may have lost the file's name."""
    _adopted[tuple(lines)] = None


def adopted_sources() -> list[list[str]]:
    return list(map(list, _adopted.copy()))


def _find_in(
    lines: list[str], code: CodeType, is_rewritten: bool
) -> tuple[list[str], FunctionNode] | NoSource:
    if not lines:
        return NoSource.MISSING
    try:
        file = _parsed_file("".join(lines))
    except (RecursionError, MemoryError):
        return NoSource.TOO_LONG
    found = file.functions(code)
    if len(found) != 1:
        return NoSource.AMBIGUOUS if found else NoSource.MOVED
    ((tree, outermost),) = found
    return (lines, tree) if file.is_source_of(code, outermost, is_rewritten) else NoSource.CHANGED


def has_import_hook(function: FunctionType) -> bool:
    """True unless one of Python's own loaders has read the function's module."""
    return type(function.__globals__.get("__loader__")) not in (SourceFileLoader, zipimporter)


def _operations(code: CodeType) -> list[tuple[str, str]]:
    """What code computes, without the jumps and positions in which patch releases of Python differ."""
    return [
        (each.opname, each.argrepr)
        for inner in code_objects(code)
        for each in dis.get_instructions(inner)
        if each.opname.startswith(("BINARY", "UNARY"))
        or (each.opcode in _WITH_OPERAND and not isinstance(each.argval, CodeType | None))
    ]


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def statements_in(tree: ast.AST) -> Iterator[ast.AST]:
    """The statements at every depth. It skips expressions, which are most of a file and hold none."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, name, ())
