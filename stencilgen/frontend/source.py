"""Finds the syntax tree of a function."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType

from stencilgen.errors import GTScriptDefinitionError
from stencilgen.span import Span

_NO_SOURCE = (
    "Python keeps none for `exec`, `python -c` or its plain prompt. Use a file, IPython or a notebook."
)


@dataclass(frozen=True)
class Source:
    file: str
    lines: list[str]
    tree: ast.FunctionDef

    def span(self, node: ast.AST, caller: Span | None = None) -> Span:
        """The part of `node` that lies on its first line."""
        assert isinstance(node, ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias)
        text = self.lines[node.lineno - 1]
        start, stop = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # the tree counts bytes
            encoded = text.encode()
            start, stop = len(encoded[:start].decode()), len(encoded[:stop].decode())
        return Span(self.file, node.lineno, start, len(text.rstrip()) if stop is None else stop, caller)

    def text(self) -> str:
        return "".join(self.lines[self.tree.lineno - 1 : self.tree.end_lineno])


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    if code.co_name == "<lambda>":
        raise GTScriptDefinitionError("a lambda cannot be GTScript", hint="Write the function with `def`.")
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    # Python 3.13 files the text of `python -c` under the name that all code from `exec` has.
    if not lines or code.co_filename == "<string>":
        raise GTScriptDefinitionError(f"the source of `{code.co_name}` is not available", hint=_NO_SOURCE)
    tree = _definitions("".join(lines)).get((code.co_name, code.co_firstlineno))
    if tree is None or len(parameters_of(tree)) != code.co_argcount + code.co_kwonlyargcount:
        raise GTScriptDefinitionError(
            f"{code.co_filename}:{code.co_firstlineno}: `def {code.co_name}` is not on this line",
            hint="The file has changed since Python read it, or the function is `async`. Import it again.",
        )
    return Source(code.co_filename, lines, tree)


def parameters_of(tree: ast.FunctionDef) -> list[ast.arg]:
    return [*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs]


@functools.lru_cache(maxsize=16)
def parse_file(text: str) -> ast.Module:
    """Empty if the text is not Python. The tree is shared, so it must not be changed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has shown them once already
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """A file's functions by name and first line. Parsing the whole file makes indentation a non-issue."""
    try:
        module = parse_file(text)
    except (RecursionError, MemoryError):
        raise GTScriptDefinitionError(
            "the file holds an expression too long for Python's parser", hint="Split it into statements."
        ) from None
    return {
        (node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in statements_in(module)
        if isinstance(node, ast.FunctionDef)
    }


def statements_in(tree: ast.AST) -> Iterator[ast.AST]:
    """At every depth. Expressions are most of a file, and hold none."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, name, ())


def dotted_name(node: ast.AST) -> tuple[str, ...] | None:
    """`a.b.c`  ->  ("a", "b", "c")"""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else None
