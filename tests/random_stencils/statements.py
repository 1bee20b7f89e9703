"""Writes the statements of an interval or a function."""

import zlib
from dataclasses import replace

from stencilgen.ir.types import DType
from tests.random_stencils import regions
from tests.random_stencils.expressions import Expressions
from tests.random_stencils.functions import Functions
from tests.random_stencils.model import IDLE, Draft, Place, Role, Uses, Value, Variable, indent


class Statements:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.functions = Functions(draft, self)
        self.expressions = Expressions(draft, self.functions.call_in_expression)
        self.accesses = self.expressions.accesses

    def top_level(self, place: Place, is_wide: bool = False) -> list[str]:
        """One statement, which either feeds the halo or may depend on outputs."""
        draft = self.draft
        before = draft.scope.snapshot()
        for _ in range(5):
            draft.scope.statements.append(Uses())
            lines = self.statement(replace(place, wide=is_wide or draft.chance(0.65, "sideways")))
            if not (place.direction and draft.scope.halo_grows_without_end()):
                return lines
            draft.scope = before.snapshot()
        return []

    def statement(self, place: Place) -> list[str]:
        features, may_nest = self.draft.features, place.nesting < 2
        may_hold_region = not (place.regions if self.draft.portable else place.directly_in_region)
        form = self.draft.weighted(
            {
                self.new_temporary: 6,
                self.reassignment: 6,
                self._tuple: 0.7,
                self._tuple_call: 0.8 * ("functions" in features),
                self._tensor: 1.5 * ("data" in features),
                self._if: 2 * (may_nest and "if" in features),
                self._while: 1 * (may_nest and place.may_loop and "while" in features),
                self._for: 1.5 * (may_nest and place.may_loop and "for" in features),
                self._region: 2.5 * (may_nest and "regions" in features and may_hold_region),
                self._region_temporary: 1.5 * ("regions" in features and place.wide and not place.is_partial),
                self._partly_set: 2 * (may_nest and "unset" in features),
                self._jump: 3 * (place.may_jump and "jumps" in features),
                self._inlined: 0.2 * (may_nest and not place.regions),
            }
        )
        return form(place) or self.new_temporary(place)

    def new_temporary(self, place: Place, dtype: DType | None = None) -> list[str]:
        draft = self.draft
        kind = dtype or draft.weighted({DType.FLOAT64: 8, DType.INT64: 1.2, DType.BOOL: 0.8})
        value = self.expressions.storable(kind, place, self._depth())
        name, axes, annotation = draft.fresh_name("t"), "IJK", ""
        if draft.chance(0.1) and kind is not DType.BOOL:
            dtype = draft.pick(*draft.floats) if kind.is_float else draft.pick(DType.INT32, DType.INT64)
            value, annotation = (
                replace(value, dtype=dtype),
                f": {'np.' * (draft.chance(0.5) and not draft.portable)}{dtype}",
            )
        if place.direction and not place.is_partial and draft.chance(0.3, "flat"):
            axes, annotation = "IJ", f": Field[IJ, np.{value.dtype}]"
        self.declare(name, value.dtype, place, axes=axes)
        idle = [] if annotation else self._idle_start(name, value, place)
        return [*idle, f"{name}{annotation} = {value.text}"]

    def _idle_start(self, name: str, value: Value, place: Place) -> list[str]:
        """A first value that the next line replaces: an integer literal, or one that is unset."""
        draft = self.draft
        if draft.portable or {value.dtype, *draft.floats} != {draft.literal_float}:
            return []
        starts = [
            "0",
            "1 - 2",
            *["never", "0.5 * never[1, 0, 0]"] * (not place.calls and draft.axes == "IJK"),
        ]
        pick = zlib.crc32(value.text.encode()) % 12
        return [f"{name} = {starts[pick]}{IDLE}"] if pick < len(starts) else []

    def declare(self, name: str, dtype: DType, place: Place, **details: object) -> None:
        """A temporary that has just been given its first value."""
        variable = Variable(name, dtype, Role.TEMPORARY, wide=place.wide, everywhere=not place.is_partial)
        self.draft.scope.variables[name] = variable = replace(variable, **details)
        self.accesses.claim(variable, place)
        self._assigned(variable, place, is_whole=True)

    def reassignment(
        self, place: Place, variable: Variable | None = None, *more: Variable, may_scatter: bool = True
    ) -> list[str]:
        """The value depends on each of `more`, and on the old value if nothing else has used that."""
        draft, scope = self.draft, self.draft.scope
        if not (variable := variable or self._target(place)):
            return []
        keeps_old = variable.name in scope.unread or variable.name in scope.assigned_outside_regions
        keeps_old = keeps_old and (variable.name in scope.unread or variable.is_argument or draft.chance(0.4))
        self.accesses.claim(variable, place)
        place = replace(place, targets=(variable.name,))
        target, is_whole = self.accesses.target(variable, place, may_scatter)
        value = self.expressions.storable(variable.dtype, place, self._depth() - bool(more))
        if variable.dtype.is_int and draft.chance(0.15):
            value = self.expressions.small_real(place)
            if not variable.is_argument:  # a temporary that began as a literal would not truncate it
                value = replace(value, text=f"{max(variable.dtype, DType.INT32)}({value.text})")
        operator = "="
        if variable.dtype.is_float:
            for other in more:
                if self.accesses.readable(place, lambda v, other=other: v.name == other.name):
                    value = replace(value, text=f"{value.text} + {self.accesses.read(other, place).text}")
        if keeps_old and self.accesses.readable(place, lambda v: v.name == variable.name):
            operator, value = self._update(scope.variables[variable.name], value, is_whole, place)
        self._assigned(variable, place, is_whole=is_whole and not place.is_partial)
        return [f"{target} {operator} {value.text}"]

    def body(self, place: Place, count: int) -> list[str]:
        """Temporaries that it creates are of no use after it, so it ends by adding them to an older one."""
        scope, place = self.draft.scope, replace(place, nesting=place.nesting + 1)
        outer = set(scope.variables)
        lines = [line for _ in range(count - 1) for line in self.statement(place)]
        unread = [name for name in scope.unread if name in scope.variables and name not in outer]
        lines += self.gather(place, unread, outer)
        for name in set(scope.variables) - outer:
            self._forget(name)
        return lines

    def gather(self, place: Place, names: list[str], allowed: set[str]) -> list[str]:
        """An assignment to one of `allowed` that uses all of `names`."""
        target = self._target(place, lambda v: v.name in allowed and (v.dtype.is_float or not names))
        if target is None:
            return self.new_temporary(place)
        return self.reassignment(place, target, *(self.draft.scope.variables[name] for name in names))

    def _depth(self) -> int:
        return self.draft.pick(0, 1, 1, 1, 2, 2, 2, 3)

    def _target(self, place: Place, accept=lambda variable: True) -> Variable | None:
        """A partial write needs older values round it."""
        candidates = self.accesses.writable(
            place,
            lambda v: (
                accept(v)
                and (v.is_argument or place.levels <= v.levels or not (place.is_partial or v.data_dims))
                and not (place.calls and v.role is Role.OUTPUT)
            ),
        )
        weights = {v: (2 if v.wide == place.wide else 0.6) * (1 + 2 * v.dtype.is_float) for v in candidates}
        return self.draft.weighted(weights) if weights else None

    def _update(self, variable: Variable, value: Value, is_whole: bool, place: Place) -> tuple[str, Value]:
        draft = self.draft
        is_defined = variable.is_argument or (place.levels <= variable.levels and is_whole)
        if (
            variable.dtype.is_float
            and is_defined
            and variable.role is not Role.PARAMETER
            and draft.chance(0.6)
        ):
            draft.scope.note(variable.name, "read", *["carried"] * ("K" not in variable.axes))
            if draft.chance(0.8):
                return draft.pick("+=", "-="), value
            operator = draft.pick("*=", "/=", *["%="] * (not draft.smooth and not draft.portable))
            return operator, replace(value, text=f"min(abs({value.text}), 0.5) + 0.75")
        old = self.accesses.read(variable, place).text
        if variable.dtype.is_float:
            return "=", replace(value, text=f"{self.expressions.coefficient().text} * {old} + {value.text}")
        if variable.dtype is DType.BOOL:
            return "=", replace(value, text=f"{old} != {value.text}")
        total = Value(f"(int32({old}) + int32({value.text}))", DType.INT32, 1000)
        return "=", self.expressions.reduced(total)

    def _assigned(self, variable: Variable, place: Place, *, is_whole: bool) -> None:
        scope = self.draft.scope
        self.draft.statements += 1
        if variable.is_argument:
            return
        if is_whole:
            current = scope.variables[variable.name]
            scope.variables[variable.name] = replace(current, levels=current.levels | place.levels)
        if variable.name not in scope.unread:
            scope.unread.append(variable.name)

    def _forget(self, name: str) -> None:
        self.draft.scope.note(name)
        del self.draft.scope.variables[name]

    def _tuple(self, place: Place) -> list[str]:
        if self.draft.portable:
            return []
        first = self._target(place, lambda v: not v.data_dims)
        second = first and self._target(place, lambda v: not v.data_dims and v.name != first.name)
        if not second:
            return []
        pair = (first, second)
        for variable in pair:
            self.accesses.claim(variable, place)
        place = replace(place, targets=(first.name, second.name))
        self.draft.scope.unread += [v.name for v in pair if not v.is_argument]  # invites a swap
        values = [self.expressions.storable(v.dtype, place, self.draft.pick(0, 1)).text for v in pair]
        for variable in pair:
            self._assigned(variable, place, is_whole=not place.is_partial)
        return [f"{first.name}, {second.name} = {', '.join(values)}"]

    def _tuple_call(self, place: Place) -> list[str]:
        if not (call := self.functions.call_as_statement(place)):
            return []
        text, results = call
        names = [self.draft.fresh_name("t") for _ in results]
        for name, dtype in zip(names, results, strict=True):
            self.declare(name, dtype, place)
        return [f"{', '.join(names)} = {text}"]

    def _tensor(self, place: Place) -> list[str]:
        draft = self.draft
        if not (target := self._target(place, lambda v: v.data_dims)):
            return []
        self.accesses.claim(target, place)
        place = replace(place, targets=(target.name,))
        if draft.portable:
            return [] if place.is_partial else self._plain_tensor(target)

        def whole(*shape: int) -> str | None:
            fields = self.accesses.readable(place, lambda v: v.data_dims == shape and bool(v.axes))
            return (
                self.accesses.read(self.accesses.choose(fields), place, whole=True).text if fields else None
            )

        shape, terms = target.data_dims, [self.expressions.real(place, 1).text]
        if same := whole(*shape):
            terms.append(f"{self.expressions.coefficient().text} * {same}")
        if len(shape) == 2 and (matrix := whole(*shape[::-1])):
            terms.append(f"{matrix}.T")
        if len(shape) == 1:
            inner, is_transposed = draft.pick(2, 3), draft.chance(0.5)
            matrix = whole(inner, *shape) if is_transposed else whole(*shape, inner)
            if matrix and (vector := whole(inner)):
                terms.append(f"0.25 * ({matrix}{'.T' * is_transposed} @ {vector})")
        self._assigned(target, place, is_whole=False)
        return [f"{target.name} = {' + '.join(reversed(terms))}"]

    def _plain_tensor(self, target: Variable) -> list[str]:
        """GT4Py takes little more than bare names in these statements."""
        shape, values = target.data_dims, []
        inputs = [v for v in self.draft.scope.variables.values() if v.role is Role.INPUT and v.axes == "IJK"]
        for first in inputs:
            values += [f"0.5 * {first.name} + dt"] * (first.data_dims == shape and len(shape) == 1)
            for second in (v for v in inputs if len(v.data_dims) == 1):
                values += [f"{first.name} @ {second.name}"] * (first.data_dims == shape + second.data_dims)
                values += [f"{first.name}.T @ {second.name}"] * (first.data_dims == second.data_dims + shape)
        return [f"{target.name} = {self.draft.pick(*values)}"] if values else []

    def _if(self, place: Place) -> list[str]:
        """Sometimes every branch also assigns a new temporary, which then holds values after it."""
        draft, lines = self.draft, []
        inner = replace(place, masked=True, directly_in_region=False)
        keywords = ["if", *["elif"] * draft.pick(0, 0, 0, 1, 2), *["else"] * draft.pick(0, 1)]
        shared = draft.fresh_name("t") if keywords[-1] == "else" and draft.chance(0.5) else None
        dtypes = []
        for keyword in keywords:
            test = "" if keyword == "else" else self.expressions.condition(inner if lines else place, 1).text
            branch = self.body(inner, draft.pick(1, 1, 2, 3)) if not shared or draft.chance(0.5) else []
            if shared:
                value = self.expressions.real(inner, 1)
                dtypes.append(value.dtype)
                branch.append(f"{shared} = {value.text}")
            lines += [f"{keyword} {test}".strip() + ":", *indent(branch)]
        if shared:
            self.declare(shared, dtypes[0], place)
        return lines

    def _partly_set(self, place: Place) -> list[str]:
        """A temporary that only a branch or a region sets. Mostly the rest is filled or discarded."""
        draft, kind = self.draft, self.any_kind()
        name, lines = draft.fresh_name("t"), []
        if "regions" in draft.features and not place.directly_in_region and draft.chance(0.4):
            box, mask = regions.random_box(draft), None
            header, inner = (
                f"with {regions.horizontal(draft, [box])}:",
                replace(place, regions=(*place.regions, box)),
            )
        else:
            mask = draft.fresh_name("mask")
            lines.append(f"{mask} = {self.expressions.condition(place, 1).text}")
            header, inner = f"if {mask}:", replace(place, masked=True)
        value = self.expressions.storable(kind, inner, 1)
        lines += [header, f"    {name} = {value.text}"]
        dtype = value.dtype
        is_left = self.leaves_unset()
        if not is_left and mask and draft.chance(0.3):
            lines += [f"if not {mask}:", f"    {name} = {self.expressions.storable(kind, inner, 0).text}"]
        elif not is_left:
            partial, name = name, draft.fresh_name("t")
            other = self.expressions.storable(kind, place, 0)
            if mask:
                dtype = max(dtype, other.dtype)
                lines.append(f"{name} = {partial} if {mask} else {other.text}")
            else:
                lines += [f"{name} = {partial}", f"{name} = {other.text}", header, f"    {name} = {partial}"]
        self.declare(name, dtype, place)
        return lines

    def any_kind(self) -> DType:
        return self.draft.weighted({DType.FLOAT64: 4, DType.INT64: 1.5, DType.BOOL: 1})

    def leaves_unset(self) -> bool:
        """A NaN leaves no tolerance to check inexact results with."""
        return not self.draft.smooth and self.draft.chance(0.45)

    def _while(self, place: Place) -> list[str]:
        """A counter that only the last line changes ends the loop within a few passes."""
        draft, counter = self.draft, self.draft.fresh_name("count")
        start = self.expressions.reduced(self.expressions.integer(place, 0))
        lines = [f"{counter} = min(abs({start.text}), 3)" if draft.chance(0.6) else f"{counter} = 0"]
        dtype = draft.literal_int if lines[0].endswith("= 0") else max(start.dtype, draft.literal_int)
        self.declare(counter, dtype, place, role=Role.COUNTER)
        inner = self._enter_loop(place)
        draft.scope.note(counter, "written", "read")
        test = f"{counter} < {draft.pick(2, 3, 4)}"
        if draft.chance(0.6):
            test += f" and {self.expressions.condition(inner, 1).text}"
        if draft.chance(0.6, "jumps"):  # it counts first, so that `continue` cannot skip that
            body = self.body(replace(inner, may_jump=True), draft.pick(2, 3))
            return [*lines, f"while {test}:", *indent([f"{counter} += 1", *body])]
        return [
            *lines,
            f"while {test}:",
            *indent([*self.body(inner, draft.pick(1, 2, 3)), f"{counter} += 1"]),
        ]

    def _for(self, place: Place) -> list[str]:
        """At most three passes, up or down. The body may change what the bounds have read."""
        draft, counter = self.draft, self.draft.fresh_name("n")
        low, high = draft.pick(-1, 0, 0), draft.pick(0, 1, 2, 2, "COUNT")
        role, dtype = Role.CONSTANT, draft.literal_int
        if draft.chance(0.5):
            end = self.expressions.integer(place, 1)
            high = (
                f"min(max({end.text}, m), 2)"
                if "m" in draft.scope.variables
                else f"min({end.text}, min(K, 2))"
            )
            role = Role.COUNTER
        bounds = draft.pick(f"{high}", f"{low}, {high}", f"{low}, {high}, 2", f"{high}, {low}, -1")
        inner = replace(self._enter_loop(place), may_jump=role is Role.COUNTER)
        draft.scope.variables[counter] = Variable(
            counter, dtype, role, "", levels=place.levels, wide=place.wide
        )
        draft.scope.unread.append(counter)
        body = self.body(inner, draft.pick(1, 2, 3))
        self._forget(counter)
        return [f"for {counter} in range({bounds}):", *indent(body)]

    def _enter_loop(self, place: Place) -> Place:
        if not place.looping:
            self.draft.scope.loop = Uses()
        return replace(place, looping=True, directly_in_region=False, may_jump=False)

    def _jump(self, place: Place) -> list[str]:
        if place.regions:
            return []
        return [
            f"if {self.expressions.condition(place, 1).text}:",
            f"    {self.draft.pick('break', 'continue')}",
        ]

    def _region(self, place: Place) -> list[str]:
        draft = self.draft
        waiting = [v.box for v in draft.scope.variables.values() if v.box and place.levels <= v.levels]
        if waiting and draft.chance(0.7):
            boxes = [waiting[-1]]
        else:
            boxes = [regions.random_box(draft) for _ in range(draft.pick(1, 1, 1, 2, 3))]
        box = boxes[0] if len(boxes) == 1 else ((None, None), (None, None))
        inner = replace(place, regions=(*place.regions, box), directly_in_region=True)
        if not place.wide and len(boxes) == 1 and draft.chance(0.7):
            self._invite_later_output()
        return [
            f"with {regions.horizontal(draft, boxes)}:",
            *indent(self.body(inner, draft.pick(1, 1, 2, 3))),
        ]

    def _invite_later_output(self) -> None:
        """Counting an output as unread draws reads to it, which a region on an edge may shift."""
        scope = self.draft.scope
        taken = scope.assigned_outside_regions | scope.block.written
        outputs = [name for name in scope.variables if name.startswith("out") and name not in taken]
        scope.unread += outputs[:1]

    def _region_temporary(self, place: Place) -> list[str]:
        """A temporary that exists only in a region, for a smaller region to read at offsets."""
        draft, box = self.draft, regions.random_box(self.draft)
        if (
            place.calls
            or str(regions.SWITCHED_OFF) in str(box)
            or all(end is None for pair in box for end in pair)
        ):
            return []
        inner = replace(place, regions=(regions.widened(box),))
        name, value = draft.fresh_name("edge"), self.expressions.real(inner, 1)
        self.declare(name, value.dtype, inner, box=box, everywhere=True)
        lines = [f"with {regions.horizontal(draft, [*inner.regions])}:", f"    {name} = {value.text}"]
        return lines + (self._region(place) if draft.chance(0.7) else [])

    def _inlined(self, place: Place) -> list[str]:
        return [
            "if __INLINED(COUNT > 5):",
            "    dropped = 1.0",
            "else:",
            *indent(self.reassignment(place) or self.new_temporary(place)),
        ]
