"""Judges of when a call must raise, which share no code with the passes that make it do so."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any
from unittest import mock

import numpy as np

from stencilgen import StencilObject
from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.passes.dry_run import dry_run
from stencilgen.compiler.passes.guard import guard
from stencilgen.errors import CheckError
from stencilgen.ir import nodes
from stencilgen.ir.faults import reports_of
from stencilgen.ir.nearby import is_reach_check
from stencilgen.ir.nodes import Access, Expr
from stencilgen.ir.operators import evaluate
from stencilgen.reference import watching
from stencilgen.reference.memory import Located, with_temporaries
from stencilgen.reference.vectorised import Columns, LevelValues, NumpyExecutor, Points, VectorisedStencil
from tests.random_stencils.arrays import Inputs
from tests.random_stencils.case import Call
from tests.random_stencils.probes import Results

GARBAGE = (0, 3)
"""One is false, and one true."""
_UNSET_BITS = np.uint64(0x7FFC << 48)
"""A quiet NaN whose payload survives a conversion to float32."""


def fault_of(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> CheckError | None:
    try:
        function(*arguments, **named)
    except CheckError as fault:
        return fault
    return None


def _copies(stencil: StencilObject, inputs: Inputs) -> dict[str, Located]:
    return {
        name: Located(field, inputs.arrays[name].copy(), inputs.origins[name][: len(field.axes)])
        for name, field in stencil._defined.interface.fields.items()
    }


def _is_unset(values: Any) -> Any:
    bits = np.asarray(values, np.float64).view(np.uint64)
    return bits & _UNSET_BITS == _UNSET_BITS


class _GarbageMachine(NumpyExecutor):
    """An unset float is a NaN with a payload, which arithmetic keeps and an output does not."""

    garbage: int

    def loader(self, access: Access, columns: Columns, array: Any) -> LevelValues:
        load = super().loader(access, columns, array)
        if access.is_static:
            return load
        is_inside, garbage = self.insider(access, columns), array.dtype.type(self.garbage)
        return lambda levels: np.where(is_inside(levels), load(levels), garbage)

    def storer(self, target: Access, columns: Columns, array: Any) -> Callable[[Any, Any, range], None]:
        store = super().storer(target, columns, array)
        if target.name not in self.arguments or not target.dtype.is_float:
            return store
        return lambda value, *where: store(np.where(np.isnan(value), np.nan, value), *where)

    def bind(self, expr: Expr, columns: Columns) -> LevelValues:
        if is_reach_check(expr):
            offset, reach = self.bind(expr.args[0], columns), expr.args[1].value
            return lambda levels: np.where(abs(offset(levels)) > reach, self.garbage, offset(levels))
        if not isinstance(expr, nodes.Call) or expr.dtype.is_float or not expr.args[-1].dtype.is_float:
            return super().bind(expr, columns)
        args, garbage = [self.bind(arg, columns) for arg in expr.args], expr.dtype.numpy.type(self.garbage)

        def decision(levels: range) -> Any:
            values = [arg(levels) for arg in args]
            is_unset = _is_unset(values[0]) | _is_unset(values[-1])
            return np.where(is_unset, garbage, evaluate(expr.op, values, expr.dtype))

        return decision


def with_garbage(stencil: StencilObject, call: Call, inputs: Inputs, garbage: int) -> Results:
    """The results without guards, if stray reads, unset values and tests of unset floats give `garbage`."""
    lowered, fields = stencil._defined.interface.without_limits, _copies(stencil, inputs)
    extents = find_extents(lowered, call.domain[:2])
    memory = with_temporaries(lowered, extents, fields, call.domain)
    for field in lowered.temporaries:
        memory[field.name].array[...] = _UNSET_BITS.view(np.float64) if field.dtype.is_float else garbage
    machine = _GarbageMachine(set(fields), memory, inputs.scalars, call.domain)
    machine.garbage = garbage
    machine.run_blocks(lowered, extents)
    return {name: each.array for name, each in fields.items()}


def watched_fault(stencil: StencilObject, call: Call, inputs: Inputs) -> CheckError | None:
    """What `check=True` finds on NumPy."""
    fields = _copies(stencil, inputs)
    return fault_of(
        watching.watch,
        stencil._defined.interface.without_limits,
        fields,
        inputs.scalars,
        call.domain,
        {},
        True,
        (0, 0),
    )


def _is_in_domain(checker: NumpyExecutor, columns: Columns) -> Any:
    i, j = (np.isin(each, range(size)) for each, size in zip(columns, checker.domain, strict=False))
    return (i[:, None] & j)[..., None]


class _LenientChecker(watching._Checker):
    def tester(self, stmt: Any, columns: Columns) -> Callable[[Any, range], Any]:
        test = super().tester(stmt, columns)
        return lambda active, levels: test(active & _is_in_domain(self, columns), levels)

    def _strays(self, access: Access, points: Points, verb: str) -> Any:
        counts = _is_in_domain(self, points[:2]) | (verb == "reads")
        return np.where(counts, super()._strays(access, points, verb), watching._CLEAN)


def may_be_harmless(stencil: StencilObject, call: Call, inputs: Inputs) -> bool:
    """NumPy reports any faulty branch or write in a halo, even in a corner that no output needs."""
    with mock.patch.object(watching, "_Checker", _LenientChecker):
        return not watched_fault(stencil, call, inputs)


def dry_run_of(stencil: StencilObject, call: Call, inputs: Inputs) -> tuple[Results, bool]:
    """The arrays after the dry run of a checked call, done with NumPy, and whether it reports anything."""
    dry, fields = (
        dry_run(guard(stencil._defined.interface.without_limits, finds_nans=True).stencil),
        _copies(stencil, inputs),
    )
    reports = {
        field.name: Located(field, np.zeros(call.domain, field.dtype.numpy), (0, 0, 0))
        for field in reports_of(dry)
    }
    VectorisedStencil(dry)(fields | reports, inputs.scalars, call.domain)
    return {name: each.array for name, each in fields.items()}, any(
        each.array.any() for each in reports.values()
    )


def spoiled(inputs: Inputs, seed: int) -> Inputs:
    """Mostly with a single NaN or infinity, so that no other fault can cover for a missed one."""
    random = Random(seed)
    names = [name for name, values in inputs.arrays.items() if values.dtype.kind == "f"]
    if not names or random.random() < 0.3:
        return inputs
    values = inputs.arrays[name := random.choice(names)].copy()
    values.flat[random.randrange(values.size)] = random.choice((np.nan, np.inf, -np.inf))
    return replace(inputs, arrays=inputs.arrays | {name: values})
