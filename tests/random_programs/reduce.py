"""Shrinks a failing case by deleting statements, and by putting blocks in the place of their headers."""

import ast
import collections
import re
import time
from dataclasses import replace

_ENTRIES = ("__init__", "Model", "calls")
_LOOP_CONTROL = re.compile(r"turn\d+ \+= ")
"""Without it, a `while` might never end."""


def reduce(case, outcome, check, seconds):
    """A step that leaves the case undefined does not fail, and so is not taken."""
    deadline, symptom, before = time.monotonic() + seconds, _symptom(outcome), None
    while before != case:
        before, position, candidates = case, 0, list(_smaller(case.source))
        while time.monotonic() < deadline and position < len(candidates):
            candidate = replace(case, source=without_unused(candidates[position]))
            if _symptom(result := check(candidate)) == symptom:
                case, outcome, candidates = candidate, result, list(_smaller(candidate.source))
            else:
                position += 1
    return case, outcome


def _symptom(outcome):
    kind, _, rest = outcome.message.partition(":")
    return outcome.status, kind, rest.partition(",")[0] if kind in ("exception", "error") else ""


def _smaller(source):
    """The calls come first, since fewer of them make every later check cheaper."""
    tree = ast.parse(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for function in sorted(functions, key=lambda each: (each.name != "calls", each.name != "step")):
        if not re.fullmatch(r"calls|step|part\d+", function.name):
            continue
        for node in list(ast.walk(function)):
            for body in (getattr(node, "orelse", None), getattr(node, "body", None)):
                for n, statement in reversed(list(enumerate(body))) if isinstance(body, list) else ():
                    if _LOOP_CONTROL.match(ast.unparse(statement)):
                        continue
                    original = body.copy()
                    for stand_in in _stand_ins(statement):
                        body[n : n + 1] = stand_in
                        if body or body is not node.body:
                            yield ast.unparse(tree)
                        body[:] = original


def _stand_ins(statement):
    yield []
    if isinstance(statement, ast.If | ast.For | ast.While):
        yield from filter(None, (statement.body, statement.orelse))


def without_unused(source):
    """Drops the stencils, functions, classes and attributes that nothing mentions."""
    tree = ast.parse(source)
    model = next(node for node in tree.body if getattr(node, "name", "") == "Model")
    while True:
        text = ast.unparse(tree)
        attributes = collections.Counter(re.findall(r"\.(\w+)", text))
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | set(_ENTRIES)
        tree.body = [node for node in tree.body if getattr(node, "name", "Model") in names]
        model.body = [node for node in model.body if node.name in _ENTRIES or attributes[node.name]]
        setup = model.body[0].body
        setup[1:] = [node for node in setup[1:] if attributes[node.targets[0].attr] > 1]
        if ast.unparse(tree) == text:
            return text + "\n"
