"""Lets a host change a program's settings, such as `dt`, as far as the same plan stays right.

From Python, the guards read the settings at each call, compute what follows from them, and test what the
capture has assumed. Here that becomes steps ahead of the plan. A setting of which the guards do anything else
stays a constant.

    if self.nu > 0.0:                          if a setting is changed:
        diffuse(q, math.sqrt(self.nu))   ->        stop unless nu > 0.0; from_nu = sqrt(nu)
                                               diffuse(q, from_nu)
"""

import functools
import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from stencilgen.ir import build
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Branch, Compute, Step
from stencilgen.ir.types import DType
from stencilgen.programs.capture import regions
from stencilgen.programs.capture.guards import Fact
from stencilgen.programs.capture.handlers import python_functions
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import Object, Unsupported, Value

_TRUTH, _EQUAL, _SAME_BITS, _WITHIN = "{}", "{} == {}", "repr({}) == {}", "{} <= {} <= {}"
"""The templates of the guards' tests that a plan can make too."""
_SPECIAL_POWER = "{} in (-1, 0.5, 1, 2)"
"""The code for other exponents is right for these too."""


@dataclass
class SettingCode:
    """The steps that run if a setting is changed. Until then, each variable in `inputs` has that value."""

    is_changed: Scalar
    settings: dict[Object, Scalar] = field(default_factory=dict)
    handed_back: dict[Object, Scalar] = field(default_factory=dict)
    """What follows from the settings and is stored in the state, or returned."""
    body: list[Step] = field(default_factory=list)
    refusals: dict[int, str] = field(default_factory=dict)
    """Why the settings are refused, by the status of each `Check`."""

    @property
    def inputs(self) -> dict[Scalar, Any]:
        pairs = (*self.settings.items(), *self.handed_back.items())
        return {self.is_changed: False} | {variable: found.value for found, variable in pairs}

    def ahead_of(self, plan: LaunchPlan) -> LaunchPlan:
        inputs, body = plan.program.inputs, plan.program.body
        first = Branch(self.is_changed, tuple(self.body))
        return LaunchPlan(replace(plan.program, inputs=(*inputs, *self.inputs), body=(first, *body)))


class _CannotCompute(Exception):
    """The plan has no steps for something that follows from these settings."""

    def __init__(self, settings: frozenset[Object]) -> None:
        self.settings = settings


def follow_settings(
    trace: Trace, names: dict[Object, str], used: Collection[Scalar], handed_back: Collection[Value]
) -> SettingCode:
    """The code for those numbers in `names` that reach a `used` input, or a value that is handed back."""
    sources = _sources(trace, names)
    facts = [fact for fact in trace.guards.facts if _union(sources, fact.operands)]
    inputs = {variable: found for variable, found in trace.inputs.items() if variable in used}
    free = _union(sources, [*inputs.values(), *handed_back])
    free -= _union(sources, (each for fact in facts if _pins(trace, fact, names) for each in fact.operands))
    while True:
        writer = _Writer(trace, {found: names[found] for found in names if found in free}, sources)
        try:
            return writer.write(facts, inputs, handed_back)
        except _CannotCompute as problem:
            free -= problem.settings


def _sources(trace: Trace, settings: Iterable[Object]) -> dict[Object, frozenset[Object]]:
    """For each number that the guards have, the settings that it follows from."""
    sources = {setting: frozenset([setting]) for setting in settings}
    for found, (_, arguments) in trace.formulas.items():
        sources[found] = _union(sources, arguments)
    return sources


def _union(sources: dict[Object, frozenset[Object]], values: Iterable[Value]) -> frozenset[Object]:
    return frozenset().union(*(sources.get(each, ()) for each in values if isinstance(each, Object)))


def _pins(trace: Trace, fact: Fact, settings: Collection[Object]) -> bool:
    """True if a fact leaves its settings no other value, or is one that a plan cannot test."""
    template, (subject, *_), result = fact
    if isinstance(result, Object):
        return result not in trace.formulas
    is_setting = isinstance(subject, Object) and subject in settings
    if template in (_EQUAL, _SAME_BITS):
        return is_setting or not result
    if template == _TRUTH:
        return is_setting and (not result or scalars.kind_of(subject)[0] is DType.BOOL)
    return (template, result) not in ((_WITHIN, True), (_SPECIAL_POWER, False))


class _Writer:
    """Writes a `SettingCode` for the settings in `names`, or raises `_CannotCompute`."""

    def __init__(
        self, trace: Trace, names: dict[Object, str], sources: dict[Object, frozenset[Object]]
    ) -> None:
        self._trace, self._names = trace, names
        self._sources = {found: each.intersection(names) for found, each in sources.items()}
        self._code = SettingCode(trace.variable("is_changed", DType.BOOL))
        self._numbers: dict[Object, Value] = {}
        for found, name in names.items():
            dtype, (flavour,) = scalars.kind_of(found)
            self._code.settings[found] = variable = trace.variable(name, dtype)
            self._numbers[found] = scalars.number(variable, flavour)

    def write(
        self, facts: Iterable[Fact], inputs: dict[Scalar, Object], handed_back: Iterable[Value]
    ) -> SettingCode:
        trace, code = self._trace, self._code
        for found in filter(self._varies, handed_back):
            code.handed_back[found] = trace.variable(found.name, scalars.kind_of(found)[0])
        targets = inputs | {variable: found for found, variable in code.handed_back.items()}
        with trace.writing(code.body):
            for fact in facts:
                self._test(fact)
            for found in list(trace.lifted):  # the plan computes some itself, but does not check them
                self._number(found)
            for variable, found in targets.items():
                if self._varies(found):
                    trace.emit(Compute(variable, self._number(found).atom))
        return code

    def _varies(self, value: Value) -> bool:
        return bool(_union(self._sources, [value]))

    def _number(self, value: Value) -> Value:
        """The tracer for a number of the guards: a constant, unless it follows from a changeable setting."""
        if not self._varies(value):
            return value.value if isinstance(value, Object) else value
        if value not in self._numbers:
            function, arguments = self._trace.formulas[value]
            result = self._call(value, function, *map(self._number, arguments))
            if not scalars.is_number(value) or scalars.kind_of(result) != scalars.kind_of(value):
                raise _CannotCompute(self._sources[value])
            self._numbers[value] = scalars.lift(self._trace, result)
        return self._numbers[value]

    def _call(self, subject: Object, function: Any, *arguments: Value) -> Value:
        """Adds the steps of one operation. Where Python would raise, they refuse the subject's settings."""
        trace, known = self._trace, len(self._trace.failures)
        try:
            if function in (min, max):
                result = python_functions.FUNCTIONS[function](trace, *arguments)
            else:
                result = scalars.apply(trace, function, arguments)
        except Unsupported:
            raise _CannotCompute(self._sources[subject]) from None
        for status in range(known + 1, len(trace.failures) + 1):
            self._refuse(status, subject, f"`{function.__name__}` has no result")
        return result

    def _test(self, fact: Fact) -> None:
        """Adds the steps that test an assumption of the capture."""
        template, operands, result = fact
        subject = operands[1] if template == _WITHIN else operands[0]
        if isinstance(result, Object) or template == _SPECIAL_POWER or not self._varies(subject):
            return
        number, compare = self._number(subject), functools.partial(self._call, subject)
        if template == _WITHIN:
            tests = [compare(operator.le, operands[0], number), compare(operator.le, number, operands[2])]
        else:
            tests = [number if template == _TRUTH else compare(operator.eq, number, subject.value)]
        trace = self._trace
        for test in tests:
            holds = scalars.truth(trace, test)
            if isinstance(holds, bool):
                continue
            condition = holds if result else trace.compute(build.negation(holds))
            regions.stop_unless(trace, condition, Failure({}, bool, (), None))
            reason = "it is out of range" if template == _WITHIN else "the program would need other code"
            self._refuse(len(trace.failures), subject, reason)

    def _refuse(self, status: int, subject: Object, reason: str) -> None:
        names = " and ".join(sorted(f"`{self._names[each]}`" for each in self._sources[subject]))
        self._code.refusals[status] = f"With this value of {names}, {reason}"
