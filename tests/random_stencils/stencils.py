"""Writes the source of a whole stencil: its signature, computations and intervals."""

import itertools
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from stencilgen.ir.types import DType
from tests.random_stencils import regions
from tests.random_stencils.accesses import INDEX_FIELD, REACH
from tests.random_stencils.columns import Columns
from tests.random_stencils.functions import imports_for
from tests.random_stencils.model import IDLE, Bound, Draft, Levels, Place, Role, Uses, Variable, indent, shift
from tests.random_stencils.statements import Statements

FEATURES = {
    "sideways": 0.85,
    "vertical": 0.85,
    "sweeps": 0.7,
    "intervals": 0.8,
    "if": 0.65,
    "functions": 0.45,
    "regions": 0.45,
    "gather": 0.35,
    "flat": 0.55,
    "scatter": 0.4,
    "while": 0.25,
    "data": 0.25,
    "limits": 0.2,
    "for": 0.25,
    "columns": 0.3,
    "strays": 0.2,
    "unset": 0.25,
    "nearby": 0.25,
    "elastic": 0.3,
    "jumps": 0.5,
}
"""The share of stencils that may use each. Leaving some out lets the others reach the fast paths."""
_ORDERS = {0: "PARALLEL", 1: "FORWARD", -1: "BACKWARD"}
_INTEGERS = (DType.INT8, DType.INT16, DType.INT32, DType.INT32, DType.INT64, DType.INT64)
_HEADER = """\
import numpy as np

from stencilgen import gtscript
from stencilgen.gtscript import IJ, IJK, IK, JK, Field, GlobalTable, I, J, K

GRAVITY = 0.981
TAPS = (0.25, (-0.5, 0.75))
"""


@dataclass(frozen=True)
class Program:
    """`source` defines `definition` and the decorator's `OPTIONS`."""

    source: str
    strict: bool
    exact: bool
    fewest_levels: int
    axes: str


def write_program(random: Random, portable: bool) -> Program:
    return _Writer(random, portable).program()


class _Writer:
    def __init__(self, random: Random, portable: bool) -> None:
        features = frozenset(name for name, share in FEATURES.items() if random.random() < share)
        if portable:
            features -= {"for", "columns", "strays", "unset", "nearby", "elastic", "jumps"} | (
                {"sweeps"} if random.random() < 0.3 else set()
            )
        axes = (
            "IJK"
            if portable or random.random() < 0.8
            else random.choice(("IJ", "IJ", "IJ", "I", "J", "K", "IK", "JK"))
        )
        if "K" not in axes:
            features -= {"vertical", "intervals", "gather", "scatter", "limits", "elastic"}
        self.bottom, self.top = (random.choice((0, 1, 1, 1, 2, 3)) * ("intervals" in features) for _ in "bt")
        self.fewest = max(1, self.bottom + self.top + portable)
        depths = range(self.fewest, self.fewest + 7) if "K" in axes else [1]
        double, single = DType.FLOAT64, DType.FLOAT32
        floats, literal = random.choice(
            [((double,), double)] * 5
            + [((single,), single)] * 2
            + [((single, double), double), ((single, double), single)]
        )
        self.draft = Draft(
            random,
            smooth=random.random() < 0.3,
            portable=portable,
            floats=floats,
            literal_float=literal,
            literal_int=random.choice((DType.INT32, DType.INT64, DType.INT64)),
            all_levels=frozenset((nk, k) for nk in depths for k in range(nk)),
            features=features,
            axes=axes,
            constants={"GRAVITY": 0.981, "WEIGHT": 0.35, "SINGLE": np.float32(0.45)},
        )
        self.statements = Statements(self.draft)
        self.columns = Columns(self.draft, self.statements.expressions)

    def program(self) -> Program:
        draft = self.draft
        parameters = self._parameters()
        draft.scope.variables.update({v.name: v for v in parameters})
        lines, wanted = self._declarations(), draft.random.randint(4, 12 if draft.portable else 20)
        while draft.statements < wanted:
            lines += self._computation(wanted)
            self.columns.end_computation()
        lines += self._collect()
        if any("never" in line for line in lines):
            lines.insert(0, f"never: Field[np.{draft.literal_float}]{IDLE}")
        options = {
            "literal_float_precision": 8 * draft.literal_float.size,
            "literal_int_precision": 8 * draft.literal_int.size,
        }
        if "nearby" in draft.features:
            options["reach"] = REACH
        externals = (
            '{"COUNT": 2, "WEIGHT": 0.35, "SINGLE": np.float32(0.45), '
            '"i_start": I[0], "i_end": I[-1], "j_start": J[0], "j_end": J[-1]}'
        )
        signature = [f"{v.name}: {_annotation(v, draft.spelled_axes(v))}," for v in parameters]
        signature += [f"{INDEX_FIELD}: Field[np.int32],"] * draft.portable
        definition = ["def definition(", *indent(signature), "):", *indent(imports_for(lines) + lines)]
        parts = [f"{_HEADER}OPTIONS = {options}\nOPTIONS['externals'] = {externals}"]
        parts += [function.source for function in draft.functions] + ["\n".join(definition)]
        strict = not draft.smooth or draft.chance(0.3)
        return Program("\n\n\n".join(parts) + "\n", strict, not draft.smooth, self.fewest, draft.axes)

    def _parameters(self) -> list[Variable]:
        draft, parameters = self.draft, []

        def add(
            name: str, role: Role, dtype: DType | None = None, axes: str = "IJK", dims: tuple = ()
        ) -> None:
            dtype = draft.pick(*draft.floats) if dtype is None else dtype
            if axes != "IJK" and not set(axes) < set(draft.axes):
                axes = "IJK"  # which stands for all the stencil's axes
            parameters.append(Variable(name, dtype, role, axes, dims, wide=role is Role.INPUT))

        for name in "abc"[: draft.pick(1, 2, 2, 3)]:
            add(name, Role.INPUT)
        add("n", Role.INPUT, draft.pick(*_INTEGERS))
        add("dt", Role.INPUT, axes="")
        add("m", Role.INPUT, draft.pick(*_INTEGERS), "")
        add("top", Role.INPUT, draft.literal_int, "")
        for axes in ("I", "J", "K", "IJ", "IK", "JK"):
            if draft.chance(0.2):
                add(f"on_{axes.lower()}", Role.INPUT, draft.pick(None, None, None, DType.INT32), axes)
        if draft.chance(0.4):
            add("flag", Role.INPUT, DType.BOOL, draft.pick("", "IJ", "IJK"))
        if "limits" in draft.features and draft.axes == "IJK":
            add("depth", Role.INPUT, draft.pick(*_INTEGERS), "IJ")
        for number in range(draft.pick(1, 2, 2, 3)):
            add(f"out{number}", Role.OUTPUT)
        if draft.chance(0.3):
            add("tally", Role.OUTPUT, draft.pick(*_INTEGERS, DType.BOOL))
        if draft.chance(0.7, "flat"):
            add("surface", Role.OUTPUT, axes="IJ")
        if "data" in draft.features:
            add("vector", Role.INPUT, axes=draft.pick("IJK", "IJK", "K", "IJ"), dims=(draft.pick(2, 3),))
            add(
                "matrix",
                Role.INPUT,
                axes=draft.pick("IJK", "IJK", "K"),
                dims=draft.pick((2, 3), (3, 3), (3, 2)),
            )
            add("table", Role.INPUT, draft.pick(None, None, DType.INT32), "", draft.pick((4,), (3, 2)))
            add("vectors", Role.OUTPUT, dims=draft.pick((2,), (3,), (3,), (3, 2)))
        return parameters

    def _declarations(self) -> list[str]:
        draft = self.draft
        if not draft.chance(0.7, "data"):
            return []
        dims, dtype = draft.pick((2,), (3,), (3,), (2, 3)), draft.pick(*draft.floats)
        draft.scope.variables["work"] = Variable("work", dtype, Role.TEMPORARY, "IJK", dims, draft.all_levels)
        draft.scope.assigned_outside_regions.add("work")
        return [f"work: Field[IJK, (np.{dtype}, {dims})] = {draft.pick(0, 0.5)}"]

    def _computation(self, wanted: int) -> list[str]:
        draft = self.draft
        direction = draft.pick(0, 0, 1, 1, -1) if "sweeps" in draft.features else 0
        header = f"with computation({_ORDERS[direction]})"
        if draft.chance(0.3, "limits"):
            interval, *body = self._limited_block(direction)
            return [f"{header}, {interval}", *body]
        if "K" in draft.axes and draft.chance(0.15, "unset"):
            return self._some_levels(header, direction)
        cuts = [cut for cut in self._cuts()[1:-1] if draft.chance(0.55)]
        spans = list(itertools.pairwise([(False, 0), *cuts, (True, 0)]))[:: direction or 1]
        spans = [span for span in spans if draft.chance(0.85)] or spans[:1]
        blocks, carried = [], []
        for span in spans:
            size = draft.random.randint(1, max(2, min(wanted, 12) // len(spans)))
            blocks.append(self._block(direction, span, size, carried))
        if len(blocks) == 1 and draft.chance(0.7):
            return [f"{header}, {blocks[0][0]}", *blocks[0][1:]]
        return [
            f"{header}:",
            *(line for block in blocks for line in indent([f"with {block[0]}", *block[1:]])),
        ]

    def _some_levels(self, header: str, direction: int) -> list[str]:
        """A temporary that only some levels set, and one that copies it or discards the other levels."""
        draft, statements = self.draft, self.statements
        place, kind = Place(draft.all_levels, direction), statements.any_kind()
        choices = [("0, m", "K < m"), ("m, None", "K >= m")]
        choices += [(f"0, {self.bottom}", f"K < {self.bottom}")] * (2 * bool(self.bottom))
        choices += [(f"-{self.top}, None", f"K > top - {self.top}")] * (2 * bool(self.top))
        bounds, is_set = draft.pick(*choices)
        draft.scope.start_block()
        value, other = (statements.expressions.storable(kind, place, depth) for depth in (1, 0))
        partial, name = draft.fresh_name("t"), draft.fresh_name("t")
        text, dtype = f"{partial} if {is_set} else {other.text}", max(value.dtype, other.dtype)
        if statements.leaves_unset():
            text, dtype = partial, value.dtype
        statements.declare(name, dtype, place)
        return [
            f"{header}, interval({bounds}):",
            f"    {partial} = {value.text}",
            f"{header}, interval(...):",
            f"    {name} = {text}",
        ]

    def _cuts(self) -> list[Bound]:
        return [(False, n) for n in range(self.bottom + 1)] + [(True, -n) for n in range(self.top, -1, -1)]

    def _levels(self, start: Bound, stop: Bound) -> Levels:
        return frozenset(
            (nk, k)
            for nk, k in self.draft.all_levels
            if start[1] + nk * start[0] <= k < stop[1] + nk * stop[0]
        )

    def _interval(self, start: Bound, stop: Bound) -> str:
        if (start, stop) == ((False, 0), (True, 0)):
            return self.draft.pick("interval(...)", "interval(...)", "interval(0, None)")
        if not start[0] and stop == (False, start[1] + 1) and self.draft.chance(0.2):
            return f"interval({start[1]})"
        return f"interval({start[1]}, {stop[1] or None})"

    def _block(self, direction: int, span: tuple[Bound, Bound], size: int, shared: list[str]) -> list[str]:
        """`shared` holds temporaries that the computation's first interval set, for this one to continue."""
        draft, (start, stop), levels = self.draft, span, self._levels(*span)
        place = Place(levels, direction)
        if direction and levels & shift(levels, 1) and shift(levels, -direction) <= draft.all_levels:
            from_end, first = start if direction > 0 else (stop[0], stop[1] - 1)
            level = f"top - {-first - 1}" if from_end else str(first)
            place = replace(place, past_first_level=f"K {'>' if direction > 0 else '<'} {level}")
        draft.scope.start_block()
        header, lines = self._interval(start, stop), []
        if draft.chance(0.06, "regions") and not draft.portable:
            box = regions.random_box(draft)
            place = replace(place, regions=(box,), directly_in_region=True, wide=draft.chance(0.5))
            return [f"{header}, {regions.horizontal(draft, [box])}:", *indent(self._partial_body(place))]
        continued = [name for name in shared if draft.chance(0.9)]
        for name in continued:
            self._promise(name, place)
        steps = [None] * size + continued
        draft.random.shuffle(steps)
        if not direction and draft.chance(0.6, "elastic"):
            lines += self._elastic(place)
        for name in steps:
            lines += self._continue(name, place) if name else self.statements.top_level(place)
        if not shared:
            fresh = [v for v in draft.scope.variables.values() if v.name not in draft.scope.older]
            shared += [v.name for v in fresh if v.role is Role.TEMPORARY and not (v.box or v.is_elastic)][-3:]
        while draft.chance(0.4, "columns"):
            lines += self.columns.reduction(place)
        if not lines or draft.chance(0.4):
            lines += self._to_output(place)
        self._end_block(levels)
        return [f"{header}:", *indent(lines)]

    def _elastic(self, place: Place) -> list[str]:
        """Temporaries made of inputs and of each other, which the interval then reads at other levels."""
        draft, lines = self.draft, []
        outer = draft.scope.variables
        draft.scope.variables = {name: v for name, v in outer.items() if v.role is Role.INPUT}
        for _ in range(draft.pick(1, 2, 3)):
            draft.scope.statements.append(Uses())
            lines += self.statements.top_level(place, is_wide=True)
            for name, variable in draft.scope.variables.items():
                if variable.role is Role.TEMPORARY and not variable.box:
                    draft.scope.variables[name] = replace(variable, is_elastic=True)
        draft.scope.variables = outer | draft.scope.variables
        return lines

    def _promise(self, name: str, place: Place) -> None:
        """The block will assign `name` on each level, so it may read the levels that it has done."""
        scope = self.draft.scope
        scope.note(name, "written")
        variable = scope.variables[name]
        behind = shift(place.levels, -place.direction)
        if place.direction and "K" in variable.axes and behind <= variable.levels | place.levels:
            scope.variables[name] = replace(variable, is_carried=True)

    def _continue(self, name: str, place: Place) -> list[str]:
        draft = self.draft
        variable = draft.scope.variables[name]
        place = replace(place, wide=variable.wide)
        before = draft.scope.snapshot()
        for _ in range(5):
            draft.scope.statements.append(Uses())
            draft.scope.unread += [name] * (name not in draft.scope.unread and variable.is_carried)
            lines = self.statements.reassignment(place, variable, may_scatter=False)
            if not (place.direction and draft.scope.halo_grows_without_end()):
                return lines
            draft.scope = before.snapshot()
        draft.scope.variables[name] = replace(variable, levels=variable.levels | place.levels)
        return [f"{name} = {'True' if variable.dtype is DType.BOOL else 1}"]

    def _end_block(self, levels: Levels) -> None:
        """An IJ temporary serves all levels from here on, unless its interval may have been empty."""
        draft = self.draft
        always_runs = {nk for nk, _ in levels} == {nk for nk, _ in draft.all_levels}
        for name, variable in draft.scope.variables.items():
            is_set = variable.axes == "IJ" and always_runs and levels <= variable.levels
            levels_now = draft.all_levels if is_set else variable.levels
            draft.scope.variables[name] = replace(variable, levels=levels_now, is_carried=False)

    def _limited_block(self, direction: int) -> list[str]:
        draft = self.draft
        draft.scope.start_block()
        place = Place(draft.all_levels, direction, wide=draft.chance(0.5), limited=True)
        names = ["m", *["depth"] * 2 * (draft.axes == "IJK")] + [
            v.name
            for v in draft.scope.variables.values()
            if v.axes == "IJ"
            and v.dtype.is_int
            and v.wide
            and v.levels >= draft.all_levels
            and not draft.portable
        ]
        bound = draft.pick(*names)
        draft.scope.note(bound)
        bounds = draft.pick(f"0, {bound}", f"{bound}, None", f"m, {bound}", f"{min(self.bottom, 1)}, {bound}")
        return [f"interval({bounds}):", *indent(self._partial_body(place))]

    def _partial_body(self, place: Place) -> list[str]:
        """Its statements are at the top level, but leave no new values behind."""
        draft = self.draft
        before = draft.scope.snapshot()
        while True:
            lines = self.statements.body(replace(place, nesting=-1), draft.pick(1, 2, 3, 4))
            if not (place.direction and draft.scope.halo_grows_without_end()):
                return lines
            draft.scope = before.snapshot()

    def _to_output(self, place: Place) -> list[str]:
        scope = self.draft.scope
        scope.statements.append(Uses())
        outputs = {v.name for v in scope.variables.values() if v.role is Role.OUTPUT}
        names = [name for name in scope.unread if self.draft.chance(0.6)]
        return self.statements.gather(replace(place, wide=False), list(dict.fromkeys(names)), outputs)

    def _collect(self) -> list[str]:
        """Adds every value that nothing has used to an output, on the levels where it exists."""
        draft, lines = self.draft, []
        unread = [name for name in draft.scope.unread if not draft.scope.variables[name].is_argument]
        spans = list(itertools.pairwise(self._cuts()))
        if all(draft.scope.variables[name].levels >= draft.all_levels for name in unread):
            spans = [((False, 0), (True, 0))]
        for span in spans:
            place = Place(self._levels(*span), wide=False)
            draft.scope.start_block()
            ready = self.statements.accesses.readable(place, lambda v: v.name in unread)
            outputs = [v for v in draft.scope.variables.values() if v.name.startswith("out")]
            unwritten = [v for v in outputs if v.name not in draft.scope.assigned_outside_regions]
            if ready or unwritten:
                target = draft.pick(*unwritten or outputs)
                lines += [f"with {self._interval(*span)}:"]
                lines += indent(self.statements.reassignment(place, target, *ready))
        return ["with computation(PARALLEL):", *indent(lines)] if lines else []


def _annotation(variable: Variable, axes: str) -> str:
    dtype = f"np.{variable.dtype}" if variable.dtype is not DType.BOOL else "bool"
    element = f"({dtype}, {variable.data_dims})" if variable.data_dims else dtype
    if not variable.axes:
        return f"GlobalTable[{element}]" if variable.data_dims else dtype
    return f"Field[{element}]" if axes == "IJK" else f"Field[{axes}, {element}]"
