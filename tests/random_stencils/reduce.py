"""Shrinks a failing case: fewer calls, fewer statements, smaller expressions and a plainer call."""

import ast
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from tests.random_stencils.case import Case
from tests.random_stencils.check import Outcome


def reduce(
    case: Case, outcome: Outcome, check: Callable[[Case], Outcome], seconds: float
) -> tuple[Case, Outcome]:
    """A step that makes the stencil illegal or its result undefined does not fail, and so is not taken."""
    deadline, symptom = time.monotonic() + seconds, _symptom(outcome)
    for variants in (_fewer_calls, _fewer_statements, _plainer_calls, _fewer_terms, _fewer_statements):
        position = 0
        while time.monotonic() < deadline and position < len(candidates := list(variants(case))):
            if _symptom(result := check(candidates[position])) == symptom:
                case, outcome = candidates[position], result
            else:
                position += 1
    return case, outcome


def _symptom(outcome: Outcome) -> tuple[str, str]:
    return outcome.status, re.sub(r"`\w+`|\d|Call\(.*", "", outcome.message.partition("\n")[0])[:45]


def _fewer_calls(case: Case) -> Iterator[Case]:
    if len(case.calls) > 1:
        for n in range(len(case.calls)):
            yield replace(case, calls=case.calls[:n] + case.calls[n + 1 :])


def _plainer_calls(case: Case) -> Iterator[Case]:
    plainer = [replace(case, layout="storage")]
    for change in ({"aliased": False}, {"way": "run"}):
        plainer.append(replace(case, calls=tuple(replace(call, **change) for call in case.calls)))
    return (each for each in plainer if each != case)


def _fewer_statements(case: Case) -> Iterator[Case]:
    """Outer statements come first, and later ones before those they depend on."""
    tree = ast.parse(case.source)
    for node in list(ast.walk(tree)):
        for body in (getattr(node, "orelse", None), getattr(node, "body", None)):
            if not isinstance(body, list) or (len(body) == 1 and body is node.body):
                continue
            for n, stmt in reversed(list(enumerate(body))):
                is_helper = isinstance(stmt, ast.FunctionDef) and stmt.name != "definition"
                if is_helper if node is tree else not re.match(r"count\d+ |from |return ", ast.unparse(stmt)):
                    del body[n]
                    yield replace(case, source=ast.unparse(tree) + "\n")
                    body.insert(n, stmt)


def _fewer_terms(case: Case) -> Iterator[Case]:
    """Drops terms of the sum that is assigned. Going deeper could remove the guard of a cast or a divisor."""
    tree = ast.parse(case.source)
    for stmt in list(ast.walk(tree)):
        if isinstance(stmt, ast.Assign | ast.AugAssign) and isinstance(whole := stmt.value, ast.BinOp):
            is_divisor = isinstance(getattr(stmt, "op", None), ast.Div | ast.Mod)
            if isinstance(whole.op, ast.Add | ast.Sub | ast.Mult) and not is_divisor:
                for stmt.value in (whole.left, whole.right):
                    yield replace(case, source=ast.unparse(tree) + "\n")
                stmt.value = whole
