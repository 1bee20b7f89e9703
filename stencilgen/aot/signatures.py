"""An entry as C and Fortran see it. Both use the same names."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stencilgen.aot.manifest import Entry, Parameter
from stencilgen.aot.settings import FUNCTION, STENCIL
from stencilgen.aot.text import ForeignNames, comment_lines
from stencilgen.errors import ArgumentError
from stencilgen.info import AccessKind
from stencilgen.ir.types import DType

_layout = operator.attrgetter("dtype", "shape", "strides")


class CArgument(NamedTuple):
    """A parameter from `word` on. `lbound` names its lower bounds; state comes back in `output`."""

    name: str
    parameter: Parameter
    word: int
    lbound: str
    output: int


class CResult(NamedTuple):
    name: str
    dtype: DType
    output: int


class StateNames(NamedTuple):
    """What a program's state brings: its types, the functions that take it, and members of our own.

    `function` is the program's, unless that has only settings for a state, and so takes none.
    """

    type: str
    function: str
    create: str
    free: str
    settings_type: str
    settings: str = ""
    first: str = ""
    last: str = ""


@dataclass(frozen=True)
class Signature:
    """An entry's function and its state, with the names that they have in C and Fortran."""

    entry: Entry
    function: str
    names: StateNames | None
    state: list[CArgument]
    arguments: list[CArgument]
    results: list[CResult]
    settings: list[CArgument]

    def functions(self) -> dict[str, StateNames | None]:
        """Each function that runs the entry, and the state that it takes."""
        return {self.function: None} | ({self.names.function: self.names} if self.names else {})

    def like(self, member: CArgument) -> list[CArgument]:
        """The arrays of the state that a swap could put in this one's place."""
        arrays = (other for other in self.state if other.parameter.rank and other is not member)
        return [other for other in arrays if _layout(other.parameter) == _layout(member.parameter)]

    def comment(self) -> Iterator[str]:
        """The lines that document the function: its docstring, its fields and its settings."""
        entry = self.entry
        yield from comment_lines(entry.doc)
        if entry.domain:
            yield f"Frozen on the domain {entry.domain}."
        elif entry.min_levels > 1:
            yield f"Needs {entry.min_levels} levels."
        if entry.ranks:
            yield f"Runs on {' or '.join(map(str, entry.ranks))} ranks, with the halo {entry.halo}."
        for name, parameter, *_ in (*self.state, *self.arguments):
            if parameter.rank is not None:
                yield from comment_lines(f"  {name}: {', '.join(_facts(parameter))}")
        if entry.changeable:
            yield "A new state has these settings, which may be changed:"
        for (name, *_), setting in zip(self.settings, entry.changeable, strict=True):
            yield f"  {name}: {setting.value}"
        listed = [each for each in entry.settings if not each.value.startswith((FUNCTION, STENCIL))]
        if listed:
            yield "These constants are built in:"
        for setting in listed:
            yield from comment_lines(f"  {setting.name}: {setting.value}")


def _facts(field: Parameter) -> Iterator[str]:
    yield ("unused", "read", "written", "read and written")[AccessKind(field.access)]
    if field.is_on_grid:
        yield f"a field of shape {field.shape}"
    elif field.shape:
        yield f"shape {field.shape}, strides {field.strides}"
    elif field.access:
        yield f"dimensions [{', '.join([*field.axes, *map(str, field.data_dims)])}]"
        yield f"halo {' '.join(str(field.boundary['IJK'.index(axis)]) for axis in field.axes) or 'none'}"
    if field.origin:
        yield f"origin {field.origin}"
    if field.is_state:
        yield "new with the example's values" if field.has_values else "new with zeros"


def function_names(bundle: str, entries: Iterable[str]) -> dict[str, str]:
    """The C name of each entry. Two that Fortran cannot tell apart are refused."""
    functions, owners = {}, {f"{bundle}_message".lower(): "the function that gives an error's message"}
    for name in entries:
        functions[name] = function = ForeignNames().fresh(f"{bundle}_{name}")
        if (owner := owners.setdefault(function.lower(), f"`{name}`")) != f"`{name}`":
            hint = f"Rename one, as in `--only other_name={name}`."
            raise ArgumentError(f"`{name}` and {owner} would both be `{function}` in Fortran", hint=hint)
    return functions


def find_signatures(bundle: str, entries: Sequence[Entry]) -> list[Signature]:
    outer, functions = [bundle, f"{bundle}_message"], function_names(bundle, (each.name for each in entries))
    names = ForeignNames([*outer, *functions.values()])
    # These come first, so that no other name can displace one.
    types = {each.name: names.fresh(f"{functions[each.name]}_state") for each in entries if each.state}
    signatures = []
    for entry in entries:
        function, state_names = functions[entry.name], None
        if entry.state or entry.changeable:
            state_type = types.get(entry.name) or names.fresh(f"{function}_state")
            with_state = function if entry.state else names.fresh(f"{function}_with")
            others = (names.fresh(f"{function}_{word}") for word in ("create", "free", "settings"))
            state_names = StateNames(state_type, with_state, *others)
        signatures.append(_signature(entry, function, state_names, outer))
    return signatures


def _signature(entry: Entry, function: str, names: StateNames | None, outer: Sequence[str]) -> Signature:
    inner = ForeignNames([*outer, function, *((names.type, names.function) if names else ())])
    own, outputs = inner.each(parameter.name for parameter in entry.parameters), entry.places()[-1]
    every = []
    for n, (p, word) in enumerate(zip(entry.parameters, entry.places(), strict=False)):
        lbound = inner.fresh(f"{own[p.name]}_lbound") if p.axes else ""
        every.append(CArgument(own[p.name], p, word, lbound, outputs + n))
    count = len(entry.state)
    results = [
        CResult(inner.fresh("result"), DType[dtype.upper()], outputs + count + n)
        for n, dtype in enumerate(entry.results)
    ]
    if names:
        members = ForeignNames(each.name for each in every[:count])
        names = names._replace(**{word: members.fresh(word) for word in ("settings", "first", "last")})
    foreign = ForeignNames().each(setting.name for setting in entry.changeable)
    settings = [
        CArgument(foreign[setting.name], setting.parameter, word, "", word)
        for word, setting in enumerate(entry.changeable, entry.first_setting)
    ]
    return Signature(entry, function, names, every[:count], every[count:], results, settings)
