"""Evaluates Python's expressions on tracers. Each kind of node has a method of its name, such as `_BinOp`."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from stencilgen.compiler.frontend.operators import PYTHON_OPERATORS
from stencilgen.ir.nodes import Call
from stencilgen.ir.program import Atom, Branch, Compute, Step
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import attributes, heap, joins, members, output, overloads
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.handlers import complex_arithmetic, library, python_functions
from stencilgen.programs.capture.keys import indexing
from stencilgen.programs.capture.ndarrays import arrays, complexes, elementwise, index_ranges
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.source import inner_definition
from stencilgen.programs.capture.values import (
    TRACERS,
    AnyException,
    Array,
    ArrayIterator,
    BoundFunction,
    Closure,
    Complex,
    Ephemeral,
    FlatIterator,
    Flavour,
    Kind,
    Location,
    Method,
    Mixed,
    NewContainer,
    Number,
    Object,
    Raised,
    Relay,
    Selection,
    Store,
    TracedIterator,
    TracedRange,
    TracedSlice,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import positional_parameters

Caller = Callable[[Frame, Value, list[Value], dict[str, Value]], Value]


class Expressions:
    def __init__(self, frame: Frame, caller: Caller) -> None:
        self.frame, self.trace, self._caller = frame, frame.trace, caller

    def call(
        self, function: Value, arguments: list[Value], keywords: dict[str, Value] | None = None
    ) -> Value:
        return self._caller(self.frame, function, arguments, keywords or {})

    def value(self, node: ast.expr) -> Value:
        self.trace.burn()
        if (evaluate := getattr(self, f"_{type(node).__name__}", None)) is None:
            raise Unsupported(f"it holds a `{type(node).__name__}`")
        return evaluate(node)

    def condition(self, node: ast.expr) -> bool | Atom:
        if isinstance(node, ast.BoolOp):
            return self.truth(self._chain(node.op, [partial(self._tested, each) for each in node.values]))
        return self.truth(self.value(node))

    def _tested(self, node: ast.expr) -> Value:
        return self._as_value(self.condition(node))

    def truth(self, value: Value) -> bool | Atom:
        trace, kind = self.trace, heap.type_of(value)
        if isinstance(value, Array) or scalars.is_any_number(value):
            return scalars.truth(trace, elementwise.number_if_element(trace, value))
        if kind is dict or heap.is_sequence(value):
            return heap.length(trace, value) > 0
        if isinstance(value, BoundFunction | Closure | Method):
            return True
        hooks = ("__bool__", "__len__")
        if kind and all(attributes.lookup(kind.__mro__, name) is attributes.ABSENT for name in hooks):
            return True
        return bool(heap.plain(trace, value))

    def _as_value(self, truth: bool | Atom) -> Value:
        return truth if isinstance(truth, bool) else scalars.number(truth, Flavour.PYTHON)

    def _not(self, truth: bool | Atom) -> Value:
        if isinstance(truth, bool):
            return not truth
        return self._as_value(self.trace.compute(Call(Op.NOT, (truth,), DType.BOOL)))

    def _choose(
        self, condition: bool | Atom, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """`then() if condition else otherwise()`: a select if both only compute a number, or a branch."""
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        trace, result = self.trace, Location(Kind.LOCAL, object(), "choice")
        before, changes, first_new = trace.store, trace.changes, len(trace.buffers)
        stores, arms = list[Store](), list[list[Step]]()
        for evaluate in (then, otherwise):
            trace.store = dict(before)
            with trace.writing([]) as steps:
                heap.keep(trace, result, evaluate())
            stores.append(trace.store)
            arms.append(steps)
        values = [store[result] for store in stores]
        is_pure = trace.changes == changes and all(isinstance(step, Compute) for arm in arms for step in arm)
        for store in stores:  # each arm must have set only the result
            is_pure &= len(store) == len(before) + 1 and all(store[p] is v for p, v in before.items())
        if is_pure and all(map(scalars.is_any_number, values)):
            trace.emit(*arms[0], *arms[1])
            trace.store = before
            return scalars.select(trace, condition, *values)
        met = joins.join(trace, stores, first_new, mixes_types=True)
        for steps, store in zip(arms, stores, strict=True):
            steps += joins.arrive(trace, met, store, first_new)
        trace.emit(Branch(condition, tuple(arms[0]), tuple(arms[1]), span=trace.span))
        trace.store = met.store
        return heap.load(trace, result)

    def _chain(self, op: ast.boolop, operands: Sequence[Callable[[], Value]]) -> Value:
        first = operands[0]()
        if len(operands) == 1:
            return first
        rest = partial(self._chain, op, operands[1:])
        if isinstance(op, ast.And):
            return self._choose(self.truth(first), rest, lambda: first)
        return self._choose(self.truth(first), lambda: first, rest)

    def _Constant(self, node: ast.Constant) -> Value:
        return node.value

    def _Name(self, node: ast.Name) -> Value:
        return self.frame.load(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.frame.store(node.target.id, value := self.value(node.value))
        return value

    def spread(self, nodes: Sequence[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from python_functions.iterate(self.trace, self.value(node.value))
            else:
                yield self.value(node)

    def _Tuple(self, node: ast.Tuple) -> Value:
        return tuple(map(heap.kept, self.spread(node.elts)))

    def _List(self, node: ast.List) -> Value:
        return heap.new_list(self.trace, list(self.spread(node.elts)))

    def _Dict(self, node: ast.Dict) -> Value:
        entries: dict[Any, Value] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                entries |= heap.entries(self.trace, self.value(value))
            else:
                name = heap.key_of(self.trace, self.value(key))
                entries[name] = self.value(value)
        return heap.new_dict(self.trace, entries)

    def _Slice(self, node: ast.Slice) -> Value:
        ends = node.lower, node.upper, node.step
        return slice(*(end and heap.plain(self.trace, self.value(end)) for end in ends))

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        return "".join(self.value(part) for part in node.values)

    def _FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.value(node.value)
        is_number, kind = scalars.is_number(value), heap.type_of(value)
        is_changing = isinstance(value, Object) and is_number and kind is not int
        if node.conversion != -1 or is_changing or not (is_number or kind is str):
            raise Unsupported("it formats a value")
        form = self.value(node.format_spec) if node.format_spec else ""
        return heap.constant_call(format, heap.plain(self.trace, value), form)

    def _Attribute(self, node: ast.Attribute) -> Value:
        match owner := node.value:
            case ast.Call(ast.Name("super")) if self.value(owner.func) is super:
                implied = ["__class__", *positional_parameters(self.frame.definition.source.tree.args)][:2]
                given = list(self.spread(owner.args)) or list(map(self.frame.load, implied))
                if len(given) != 2:
                    raise Unsupported("it calls `super` outside a method")
                return attributes.inherited(self.trace, given[0], given[1], node.attr)
        return self.attribute(self.value(owner), node.attr)

    def attribute(self, owner: Value, name: str) -> Value:
        return members.get_attribute(self.trace, owner, name, self.call)

    def _Subscript(self, node: ast.Subscript) -> Value:
        container = self.value(node.value)
        return self.item(container, self.key(container, node.slice))

    def key(self, container: Value, node: ast.expr) -> Value:
        """What is in square brackets. An array's slices may have ends that are left to run time."""
        if not isinstance(container, Array | Complex | Selection):
            return self.value(node)
        if isinstance(node, ast.Tuple) and not any(isinstance(each, ast.Starred) for each in node.elts):
            return tuple(self.key(container, each) for each in node.elts)
        if not isinstance(node, ast.Slice):
            return self.value(node)
        start, stop, step = (end and self.value(end) for end in (node.lower, node.upper, node.step))
        return TracedSlice(start, stop, heap.plain(self.trace, step))

    def item(self, container: Value, key: Value) -> Value:
        if isinstance(container, Complex):
            return complexes.paired(self.trace, *(self.item(part, key) for part in container.parts))
        if isinstance(container, Array):
            return indexing.get_item(self.trace, container, key)
        if isinstance(container, FlatIterator):
            found = self.item(indexing.flat_view(self.trace, container.array, key), key)
            return arrays.copy_of(self.trace, found) if isinstance(found, Array) else found
        if isinstance(container, Selection):
            return indexing.item_of_selection(self.trace, container, key)
        if isinstance(container, Object) and (handler := library.index_trick(container.value)):
            self.trace.guards.require("{} is {}", container, container.value)
            return handler(self.trace, heap.items(self.trace, key) if heap.is_tuple(key) else (key,))
        if isinstance(container, Object) and container.value is np.s_:
            self.trace.guards.require("{} is {}", container, np.s_)
            return key
        if method := members.special_method(self.trace, container, "__getitem__"):
            return self.call(method, [key])
        if heap.is_sequence(container) and index_ranges.is_for_run_time(self.trace, key):
            return python_functions.number_at(self.trace, container, key)
        return heap.get_item(self.trace, container, key)

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self._not(self.condition(node.operand))
        function, operands = PYTHON_OPERATORS[type(node.op)], [self.value(node.operand)]
        found = self.overloaded(function, operands)
        return library.operate(self.trace, function, operands) if found is attributes.ABSENT else found

    def overloaded(self, function: Any, operands: list[Value], in_place: bool = False) -> Value:
        """What a method of the user's gives for an arithmetic operator, or else `ABSENT`."""
        if not any(map(overloads.is_users, operands)):
            return attributes.ABSENT
        return overloads.operate(self.trace, function, operands, self.call, in_place)

    def _BinOp(self, node: ast.BinOp) -> Value:
        function, operands = PYTHON_OPERATORS[type(node.op)], [self.value(node.left), self.value(node.right)]
        found = self.overloaded(function, operands)
        return self.operate(function, *operands) if found is attributes.ABSENT else found

    def operate(self, function: Any, left: Value, right: Value) -> Value:
        trace, kinds = self.trace, {heap.type_of(left), heap.type_of(right)}
        if function is operator.matmul and self.trace.distribution:
            return self.call(np.matmul, [left, right])
        numbers = sum(scalars.is_any_number(each) or complexes.is_complex(each) for each in (left, right))
        if any(isinstance(each, Array | Selection) for each in (left, right)) or numbers == 2:
            return library.operate(trace, function, [left, right])
        if function is operator.add and kinds in ({tuple}, {list}):
            joined = heap.items(trace, left) + heap.items(trace, right)
            return heap.new_list(trace, joined) if kinds == {list} else joined
        if function in (operator.eq, operator.ne) and type(None) in kinds and numbers:
            return function is operator.ne
        if function is operator.or_ and kinds == {dict}:
            return heap.new_dict(trace, heap.entries(trace, left) | heap.entries(trace, right))
        if function is operator.mul and heap.type_of(left) in (tuple, list) and heap.type_of(right) is int:
            repeated = heap.items(trace, left) * min(heap.plain(trace, right), heap.MOST_ITEMS + 1)
            if len(repeated) <= heap.MOST_ITEMS:
                return heap.new_list(trace, repeated) if heap.type_of(left) is list else repeated
        return python_functions.on_constants(function, trace, left, right)

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return self._chain(node.op, [partial(self.value, each) for each in node.values])

    def _IfExp(self, node: ast.IfExp) -> Value:
        then, otherwise = partial(self.value, node.body), partial(self.value, node.orelse)
        return self._choose(self.condition(node.test), then, otherwise)

    def _Compare(self, node: ast.Compare) -> Value:
        def rest(left: Value, number: int) -> Value:
            operand = node.comparators[number]
            is_options = isinstance(operand, ast.Set) and isinstance(node.ops[number], ast.In | ast.NotIn)
            right = tuple(self.spread(getattr(operand, "elts", ()))) if is_options else self.value(operand)
            result = self._compare(node.ops[number], left, right)
            if number + 1 == len(node.ops):
                return result
            return self._choose(self.truth(result), lambda: rest(right, number + 1), lambda: result)

        return rest(self.value(node.left), 0)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Is | ast.IsNot):
            return self._is(left, right) == isinstance(op, ast.Is)
        if not isinstance(op, ast.In | ast.NotIn):
            return self.operate(PYTHON_OPERATORS[type(op)], left, right)
        trace = self.trace
        if isinstance(right, TracedIterator) and right.dict_of_keys is not None:
            right = right.dict_of_keys
        if heap.type_of(right) is dict:
            found: Any = heap.has_key(trace, right, heap.key_of(trace, left))
        elif scalars.is_number(left) and heap.is_sequence(right) and (options := heap.items(trace, right)):
            found = self.truth(self._chain(ast.Or(), [partial(self._equals, left, each) for each in options]))
        else:
            found = python_functions.on_constants(operator.contains, trace, right, left)
        return self._as_value(found) if isinstance(op, ast.In) else self._not(found)

    def _equals(self, left: Value, right: Value) -> Value:
        return self._as_value(self.truth(self.operate(operator.eq, left, right)))

    def _is(self, left: Value, right: Value) -> bool:
        if left is None or right is None:
            return left is right
        if self.trace.stand_ins and any(isinstance(each, Array) for each in (left, right)):
            raise Unsupported("it tests the identity of an array, and a copy may stand in for that")
        if all(complexes.is_array(each) and each.is_whole for each in (left, right)):
            return self.trace.view(left.real).slot == self.trace.view(right.real).slot
        if isinstance(left, Array) and isinstance(right, Array) and left.is_whole and right.is_whole:
            return self.trace.view(left).slot == self.trace.view(right).slot
        for each in (left, right):
            is_made = isinstance(
                each, Array | Number | Mixed | BoundFunction | Method
            ) or complexes.is_complex(each)
            is_made |= isinstance(
                each, TracedRange | TracedIterator | ArrayIterator | Relay | AnyException | Selection
            )
            is_value = isinstance(each, tuple | float | str) or heap.type_of(each) in (int, float, str, tuple)
            if is_made or is_value:
                raise Unsupported(f"it tests the identity of {heap.described(each)}")
        if any(isinstance(each, NewContainer | Closure | Ephemeral) for each in (left, right)):
            return left is right
        if isinstance(left, TRACERS) or isinstance(right, TRACERS):
            guards = self.trace.guards
            return guards.holds("{} is {}", guards.read("{}", left), guards.read("{}", right))
        return left is right

    def _Call(self, node: ast.Call) -> Value:
        calling = self.frame.call_at(node)
        function = self.value(node.func)
        is_printed = (
            function is print and output.stays_in_plan(self.trace) and output.can_call_back(self.trace)
        )
        match node.args:
            case _ if is_printed:
                arguments = list(map(self._text, node.args))
            case [ast.GeneratorExp() as generator] if function is tuple or function is list:
                arguments = [self._ListComp(generator)]  # all its values are asked for at once
            case _:
                arguments = list(self.spread(node.args))
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            given = {keyword.arg: value} if keyword.arg else heap.entries(self.trace, value)
            if given.keys() & keywords.keys() or not all(isinstance(name, str) for name in given):
                raise Unsupported("it raises TypeError")
            keywords |= given
        if is_printed:
            return output.print_line(self.trace, arguments, keywords)
        self.frame.calling = calling
        try:
            return self.call(function, arguments, keywords)
        finally:
            self.frame.calling = None

    def _text(self, node: ast.expr) -> output.Text:
        """An argument of `print`, which is formatted only when the plan gets there."""
        match node:
            case ast.JoinedStr(parts):
                return output.joined_fields, *map(self._field, parts)
            case ast.BinOp(ast.Constant(str(template)), ast.Mod(), operands):
                return operator.mod, template, self.value(operands)
            case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), operands, []):
                return str.format, template, *self.spread(operands)
        return str, self.value(node)

    def _field(self, node: ast.expr) -> tuple[Value, int, str]:
        """A part of an f-string: its value, its conversion and its format."""
        if not isinstance(node, ast.FormattedValue):
            return self.value(node), -1, ""
        return (
            self.value(node.value),
            node.conversion,
            self.value(node.format_spec) if node.format_spec else "",
        )

    def _Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Value:
        signature = node.args
        definition = inner_definition(self.frame.definition, node)
        if definition.outline.yields:
            raise Unsupported("it defines a generator")
        positional = positional_parameters(signature)
        first_default = len(positional) - len(signature.defaults)
        given = zip(positional[first_default:], signature.defaults, strict=True)
        keywords = zip((each.arg for each in signature.kwonlyargs), signature.kw_defaults, strict=True)
        defaults = {name: heap.kept(self.value(value)) for name, value in (*given, *keywords) if value}
        return Closure(definition, self.frame, dict(self.frame.places), defaults)

    def define(self, node: ast.FunctionDef) -> Value:
        """The value that a `def` gives its name."""
        decorators = [self.value(each) for each in node.decorator_list]
        function = self._Lambda(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function])
        return function

    def _comprehend(self, generators: Sequence[ast.comprehension], make: Callable[[], Value]) -> list[Value]:
        frame, trace, made = self.frame, self.trace, []
        first_iterator = len(trace.iterated)
        first, outer = self.value(generators[0].iter), dict(frame.places)
        targets = (node for each in generators for node in ast.walk(each.target))
        own, frame.own = frame.own, {}
        frame.declare({node.id for node in targets if isinstance(node, ast.Name)})

        def visit(number: int, iterable: Value, first_iterator: int) -> None:
            generator, items = generators[number], python_functions.lazily(trace, iterable)
            iterators = trace.iterated[first_iterator:]
            for begun, item in enumerate(items, 1):
                changes = trace.changes
                self.assign(generator.target, item)
                if all(heap.plain(trace, self._as_value(self.condition(test))) for test in generator.ifs):
                    if number + 1 < len(generators):
                        first_inner = len(trace.iterated)
                        visit(number + 1, self.value(generators[number + 1].iter), first_inner)
                    else:
                        made.append(make())
                if trace.changes != changes and not all(is_unchanged(begun) for is_unchanged in iterators):
                    raise Unsupported("the comprehension may change what it goes through")

        try:
            visit(0, first, first_iterator)
        finally:
            frame.places, frame.own = outer, own
        return made

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        return heap.new_list(self.trace, self._comprehend(node.generators, lambda: self.value(node.elt)))

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        """Computes all values now, though Python would do so as they are asked for."""
        trace = self.trace
        changes, failures = trace.changes, len(trace.failures)
        try:
            values = self._comprehend(node.generators, lambda: heap.kept(self.value(node.elt)))
        except Raised as raised:
            raise Unsupported(f"in a generator expression, {raised}") from None
        if trace.changes != changes:
            raise Unsupported("a generator expression changes arrays or objects")
        trace.iterated.append(lambda given: False)  # the body of a loop could change what it gives next
        return TracedIterator(tuple(values), may_fail=len(trace.failures) > failures)

    def _DictComp(self, node: ast.DictComp) -> Value:
        def entry() -> Value:
            return heap.key_of(self.trace, self.value(node.key)), self.value(node.value)

        return heap.new_dict(self.trace, dict(self._comprehend(node.generators, entry)))

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.frame.store(name, value)
            case ast.Attribute(owner, name):
                members.set_attribute(self.trace, self.value(owner), name, value, self.call)
                self.trace.name(value, name)
            case ast.Subscript(container, key):
                self.set_item(owner := self.value(container), self.key(owner, key), value)
            case ast.Tuple(targets) | ast.List(targets):
                values = list(python_functions.iterate(self.trace, value))
                for at, each in enumerate(targets):
                    if isinstance(each, ast.Starred) and len(values) >= len(targets) - 1:
                        stop = at + len(values) - len(targets) + 1
                        values[at:stop] = [heap.new_list(self.trace, values[at:stop])]
                if len(values) != len(targets):
                    raise Unsupported("it raises ValueError")
                for each, part in zip(targets, values, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, part)

    def set_item(self, container: Value, key: Value, value: Value) -> None:
        if isinstance(container, Complex):
            complex_arithmetic.assign(
                self.trace, container, value, lambda own, part: self.set_item(own, key, part)
            )
        elif isinstance(container, Array):
            indexing.set_item(self.trace, container, key, value)
        elif isinstance(container, FlatIterator) and scalars.is_number(value):
            self.set_item(indexing.flat_view(self.trace, container.array, key), key, value)
        elif method := members.special_method(self.trace, container, "__setitem__"):
            self.call(method, [key, value])
        else:
            heap.set_item(self.trace, container, key, value)
