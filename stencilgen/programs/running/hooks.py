"""Compiles a copy of a function that asks, before each statement, whether a plan has run in its place.

    def step(self):                 def step(self):
        self.advect()        ->         frame = hooks.enter(lambda: (self,))
                                        if frame.needs(0): hooks.callee(self.advect)()
                                        elif frame.has_returned: return frame.result

Python itself thus runs all that is not captured, with its own semantics and the user's line numbers.

A plan may stop in the middle of a loop. The copy then *seeks* that place: it skips the statements before it,
and asks the frame, and not their own expressions, for the way through `if`, `while`, `for` and calls.
"""

import ast
import copy
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from stencilgen.compiler.frontend.files import FUTURE_FLAGS, code_objects
from stencilgen.programs.capture.positions import REST, numbered, resumable_calls
from stencilgen.programs.capture.segments import Start
from stencilgen.programs.capture.source import FunctionSource
from stencilgen.programs.capture.variables import SCOPES, blocks_of

HOOKS, _FRAME, _FUNCTION = "<hooks>", "<frame>", "<function>"
_HIDDEN = {"hooks": HOOKS, "frame": _FRAME, "item": "<item>", "rest": REST}


@dataclass(frozen=True)
class Hooked:
    """The copy's `code`, which has the free variables of the original and `HOOKS`.

    Statements are numbered in the order of the text. For each, `ends` has the first number beyond it.
    """

    code: CodeType
    starts: list[Start]
    ends: dict[int, int]


@functools.lru_cache(maxsize=1024)
def with_hooks(definition: FunctionSource, code: CodeType) -> Hooked:
    tree, names = definition.source.tree, tuple(sorted({*definition.names, *code.co_freevars, REST}))
    starts: list[Start] = []
    ends: dict[int, int] = {}

    loops = (stmt for stmt in numbered(tree.body) if isinstance(stmt, ast.For | ast.While))
    in_loops = {inner for loop in loops for inner in numbered(loop.body)}

    def hooked(originals: Sequence[ast.stmt], copies: Sequence[ast.stmt], is_guarded: bool) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for number, (original, stmt) in enumerate(zip(originals, copies, strict=True)):
            own = len(starts)
            hook = _parsed(f"if frame.needs({own}): pass\nelif frame.has_returned: return frame.result", stmt)
            start = Start(definition, names, originals[number:], is_guarded, False, code)
            starts.append(start._replace(is_in_loop=original in in_loops))
            is_inside = is_guarded or isinstance(stmt, ast.Try | ast.TryStar | ast.With)
            after_blocks = []
            for old, new in zip(blocks_of(original), blocks_of(stmt), strict=True):
                new[:] = hooked(old, new, is_inside)
                after_blocks.append(len(starts))
            hook.body, ends[own] = [_unless_plain(original, stmt, own)], len(starts)
            if isinstance(stmt, ast.If | ast.While | ast.For):
                _add_seeking(stmt, own, after_blocks[0])
            result.append(hook)
        return result

    function = copy.deepcopy(tree)
    calls = _Calls({c: n for stmt in numbered(function.body) for n, c in enumerate(resumable_calls(stmt))})
    function.body = hooked(tree.body, [calls.visit(stmt) for stmt in function.body], False)
    enter = _parsed("frame = hooks.enter(lambda: ())", tree.body[0])
    variables = next(node for node in ast.walk(enter) if isinstance(node, ast.Tuple))
    variables.elts = [ast.Name(name, ast.Load()) for name in names]
    function.body[:0] = [_parsed("rest = None", enter), enter]
    function.name = _FUNCTION

    # A function round it makes `hooks` and the original's free variables into cells.
    outer = ast.copy_location(ast.parse("def outer(): pass").body[0], tree)
    assert isinstance(outer, ast.FunctionDef)
    outer.args.args, outer.body = [ast.arg(name) for name in (HOOKS, *code.co_freevars)], [function]
    with warnings.catch_warnings(action="ignore"):
        module = ast.fix_missing_locations(ast.Module([outer], []))
        compiled = compile(module, code.co_filename, "exec", code.co_flags & FUTURE_FLAGS, dont_inherit=True)
    found = next(each for each in code_objects(compiled) if each.co_name == _FUNCTION)
    renamed = _renamed(found, found.co_qualname, code.co_qualname)
    return Hooked(renamed.replace(co_name=code.co_name), starts, ends)


def _parsed(text: str, like: ast.AST) -> Any:
    stmt = ast.parse(text).body[0]
    for node in ast.walk(stmt):
        ast.copy_location(node, like)
        if isinstance(node, ast.Name):
            node.id = _HIDDEN[node.id]
    return stmt


def _unless(test: str, instead: str, usual: ast.expr) -> ast.IfExp:
    choice: ast.IfExp = _parsed(f"{instead} if {test} else 0", usual).value
    choice.orelse = usual
    return choice


def _unless_plain(original: ast.stmt, hooked: ast.stmt, number: int) -> ast.stmt:
    """Lets a loop in which no plan would pay, or its trip, run as written, without the cost of the hooks."""
    cannot_repeat = (*SCOPES, ast.Global, ast.Nonlocal)
    if not isinstance(original, ast.For | ast.While) or any(
        isinstance(n, cannot_repeat) for n in ast.walk(original)
    ):
        return hooked
    assert isinstance(hooked, ast.For | ast.While)

    def choice(test: str, plain: list[ast.stmt], otherwise: list[ast.stmt]) -> ast.If:
        made: ast.If = _parsed(f"if frame.{test}({number}): pass", original)
        made.body, made.orelse = copy.deepcopy(plain), otherwise
        return made

    hooked.body = [choice("is_plain_trip", original.body, hooked.body)]
    return choice("is_plain", [original], [hooked])


def _add_seeking(stmt: ast.If | ast.While | ast.For, number: int, otherwise: int) -> None:
    """`otherwise` is the number of the first statement after its body."""
    is_in_body = f"frame.sought < {otherwise}"
    if not isinstance(stmt, ast.For):
        stmt.test = _unless("frame.is_seeking", is_in_body, stmt.test)
    else:
        loop = _parsed("for item in ():\n if not frame.is_seeking: item = item\n del item", stmt.target)
        loop.body[0].body[0].targets = [stmt.target]
        stmt.target, stmt.body[:0] = loop.target, loop.body
        stmt.iter = _unless(
            "frame.is_seeking", f"(frame.rest_of({number}) if {is_in_body} else ())", stmt.iter
        )


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = (_renamed(each, old, new) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_qualname=code.co_qualname.replace(old, new, 1), co_consts=tuple(constants))


class _Calls(ast.NodeTransformer):
    """Lets the hooks follow calls into the user's functions, which may hold segments of their own."""

    def __init__(self, resumable: dict[ast.Call, int]) -> None:
        self._resumable = resumable

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, ast.GeneratorExp)):
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Call):
            callee = ast.Attribute(ast.Name(HOOKS, ast.Load()), "callee", ast.Load())
            node.func = ast.copy_location(ast.Call(callee, [node.func], []), node.func)
            if node in self._resumable:
                return _unless(f"frame.call == {self._resumable[node]}", "frame.resume_call()", node)
        return node
