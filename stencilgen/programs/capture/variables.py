"""A Python function's own variables, and where each may still be read."""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all that they hold, but for the insides of functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


@functools.lru_cache(maxsize=4096)
def has_break(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Break) for node in in_scope(loop.body))


def positional_parameters(arguments: ast.arguments) -> list[str]:
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args)]


def parameters(arguments: ast.arguments) -> list[str]:
    others = (*arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
    return positional_parameters(arguments) + [each.arg for each in others if each]


class Outline(NamedTuple):
    names: set[str]
    """Its own variables."""
    global_names: set[str]
    has_closures: bool
    yields: bool


def outline_of(function: ast.FunctionDef) -> Outline:
    nodes = list(in_scope(function.body))
    comprehensions = (node for node in nodes if isinstance(node, ast.comprehension))
    private = {name for node in comprehensions for name in ast.walk(node.target)}
    names, foreign = set(parameters(function.args)), set[str]()
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            foreign.update(node.names)
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    has_closures = any(isinstance(node, SCOPES) for node in nodes)
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    return Outline(names - foreign, declared, has_closures, yields)


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def bound_by(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set[str]().union(*map(bound_by, target.elts))
    return {target.id} if isinstance(target, ast.Name) else set()


class Liveness:
    """The names that may still be read `after` each statement, and `at_head` of each loop.

    `always` has those that an inner function, or the handler of an exception, may read at any time.
    """

    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, set[str]] = {}
        self.at_head: dict[ast.stmt, set[str]] = {}
        nodes = list(in_scope(function.body))
        self.always = names_read(node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp)))
        nonlocals = (node for node in ast.walk(function) if isinstance(node, ast.Nonlocal))
        self.always |= {name for node in nonlocals for name in node.names}
        for node in nodes:
            if isinstance(node, ast.Try | ast.TryStar):
                self.always |= names_read([*node.handlers, *node.finalbody])
            elif isinstance(node, ast.Name) and node.id == "super":
                self.always.update(parameters(function.args)[:1])
        self._block(function.body, set(), set(), set())

    def _block(
        self, body: Sequence[ast.stmt], live: set[str], broken: set[str], continued: set[str]
    ) -> set[str]:
        for stmt in reversed(body):
            self.after[stmt] = live
            live = self._statement(stmt, live, broken, continued)
        return live

    def _statement(self, stmt: ast.stmt, live: set[str], broken: set[str], continued: set[str]) -> set[str]:
        match stmt:
            case ast.Return():
                return names_read([stmt])
            case ast.Break():
                return broken
            case ast.Continue():
                return continued
            case ast.Assign(targets):
                return live.difference(*map(bound_by, targets)) | names_read([stmt])
            case ast.If(test, body, orelse):
                then, otherwise = (self._block(arm, live, broken, continued) for arm in (body, orelse))
                return names_read([test]) | then | otherwise
            case ast.For() | ast.While():
                tested = stmt.target if isinstance(stmt, ast.For) else stmt.test
                bound = bound_by(tested) if isinstance(stmt, ast.For) else set()
                head = self._block(stmt.orelse, live, broken, continued) | names_read([tested])
                while not (inside := self._block(stmt.body, head, live, head) - bound) <= head:
                    head = head | inside
                self.at_head[stmt] = head
                return head | names_read([stmt.iter] if isinstance(stmt, ast.For) else [])
        # Control may leave `try`, `with` and `match` anywhere, so nothing in them ends a value's life.
        jumped_to = broken | continued if blocks_of(stmt) else set()
        everything = live | jumped_to | names_read([stmt])
        for inner in in_scope(each for block in blocks_of(stmt) for each in block):
            if isinstance(inner, ast.stmt):
                self.after[inner] = self.at_head[inner] = everything
        return everything


def blocks_of(stmt: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements that it holds, unless it is a definition."""
    if isinstance(stmt, SCOPES):
        return []
    parts = (stmt, *getattr(stmt, "handlers", ()), *getattr(stmt, "cases", ()))
    blocks = (getattr(part, name, None) for part in parts for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]
