"""Dataclasses and named tuples that a program makes, and arithmetic on the user's own objects."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest

from tests.programs.comparing import agree

pytestmark = pytest.mark.usefixtures("interpreted")
U = np.linspace(1.0, 2.0, 6, dtype=np.float32)


@dataclasses.dataclass
class Column:
    depth: Any
    rate: float = 0.5
    notes: list = dataclasses.field(default_factory=lambda: [2.0])
    mass: Any = dataclasses.field(init=False)

    def __post_init__(self):
        self.mass = self.rate * self.depth

    def __add__(self, other):
        return Column(self.depth + other.depth) if isinstance(other, Column) else NotImplemented

    def __rmul__(self, factor):
        return Column(factor * self.depth)

    def __neg__(self):
        return Column(-self.depth)

    def __isub__(self, other):
        self.depth -= other.depth
        return self


class Source:
    def __radd__(self, column):
        return Column(column.depth + 1.0)


class Pair(NamedTuple):
    first: Any
    second: Any = 3.0


POINT = Pair(1, 2)


class Noted(Pair):
    pass


class Metres(float):
    def __rmul__(self, other):
        return 99.0


@dataclasses.dataclass
class Base:
    value: Any
    rate: float = dataclasses.field(init=False, default=2.0)


class Faster(Base):
    rate = 7.0


@dataclasses.dataclass(init=False)
class Unmade(Base):
    notes: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclasses.dataclass
class Scaled:
    value: Any
    factor: dataclasses.InitVar[float]

    def __post_init__(self, factor):
        self.value = self.value * factor


def fields(u):
    column = Column(u * u)
    other = dataclasses.replace(column, rate=2.0)
    return column.mass * column.notes[0], other.mass, other.depth is column.depth, Frozen(u).value + 1.0


def named(u):
    pair = Pair(u * u)
    first, second = pair._replace(second=u + 1.0)
    return first * second, pair[0] + pair.second, len(pair), pair[::-1][0], isinstance(pair, tuple)


def arithmetic(u):
    same = column = Column(u)
    column -= 0.5 * -column
    column += u.sum() * same + Source()
    return column.depth, same.depth


def indexes(u):
    table = u.reshape(2, 3) * 2.0
    table[Pair(0, 1)] = 9.0
    return table, np.sum(table[POINT] ** 2), np.sum(-0.0 * float(u[0]))


def rebound_in_a_branch(u):
    u = u.copy()
    for _ in range(20):
        new = 0.9 * u
        if new.max() > 1.0:
            u = new
    return u


def rebound_while_another_name_holds_it(u):
    u = old = u.copy()
    for _ in range(20):
        new = 0.9 * u
        if new.max() > 1.0:
            old, u = u, new
        old = old + new
    return u, old


@pytest.mark.parametrize("function", [fields, named, arithmetic, indexes, rebound_in_a_branch])
def test_captured_whole(function):
    agree(function, U, ulps=4)


def sets_a_frozen_field(u):
    try:
        Frozen(u * u).value = u
    except dataclasses.FrozenInstanceError:
        return 2.0 * u
    return u


def sets_an_item_of_a_tuple(u):
    Pair(u * u)[0] = u


def lacks_a_field(u):
    return Column(rate=u.sum()).mass


def has_an_init_var(u):
    return Scaled(u * u, 2.0).value + 1.0


def outlives_the_plan(u):
    return Pair(u * u, u + 1.0)


def lacks_a_method(u):
    return (Column(u * u) + 1.0).depth


def adds_to_a_tuple(u):
    pair = Noted(u * u)
    pair.note = 5.0
    return u * len(pair) + pair[-1]


def inherits(u):
    return u * Faster(u).rate + hasattr(Unmade(u), "notes")


def multiplies_numbers(u, length=Metres(2.0)):  # noqa: B008
    return u * (3.0 * length) + u * u


LEFT_TO_PYTHON = [adds_to_a_tuple, inherits, multiplies_numbers]
LEFT_TO_PYTHON += [sets_a_frozen_field, sets_an_item_of_a_tuple, lacks_a_field, has_an_init_var]
LEFT_TO_PYTHON += [outlives_the_plan, lacks_a_method, rebound_while_another_name_holds_it]


@pytest.mark.parametrize("function", LEFT_TO_PYTHON)
def test_as_in_python(function):
    agree(function, U, ulps=4, captured=None)
