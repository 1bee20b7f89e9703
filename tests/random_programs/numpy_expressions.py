"""Random expressions in plain NumPy. Each is tried on real arrays, which tells its shape and type.

Thresholds are odd numbers, so that no rounding decides a mask or an index.
"""

import math
import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_ATTEMPTS = 30
_MOST_ELEMENTS = 200_000
_LARGEST_VALUE = 1000


class Sample(NamedTuple):
    """An expression, and the value that it has at the first call."""

    text: str
    value: Any

    def __format__(self, spec):
        return self.text

    @property
    def shape(self):
        return np.shape(self.value)

    @property
    def kind(self):
        return np.asarray(self.value).dtype.kind


class Unfit(Exception):
    """A form does not suit the operands that it has drawn."""


@dataclass
class Writer:
    """`names` has the variables as the statements so far leave them, and `arrays` the texts of the arrays."""

    rng: random.Random
    names: dict
    arrays: list
    counters: list = field(default_factory=lambda: ["trips", "self.place"])
    numbers: list = field(default_factory=lambda: ["amount", "self.time"])
    places: list = field(default_factory=list)
    """Arrays of indices, each with the size that it was made for. Statements may have changed them since."""
    has_complex: bool = False

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def sample(self, text):
        try:
            with np.errstate(all="raise"):
                value = eval(text, self.names)
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError, Warning):
            raise Unfit from None
        is_modest = (
            np.size(value) <= _MOST_ELEMENTS
            and np.ndim(value) <= 5
            and np.all(np.abs(value) < _LARGEST_VALUE)
        )
        require(is_modest and np.asarray(value).dtype != np.float16)
        return Sample(text, value)

    def first_fit(self, draw, fits=lambda sample: True):
        for _ in range(_ATTEMPTS):
            try:
                if fits(found := self.sample(draw())):
                    return found
            except Unfit:
                pass
        raise Unfit

    def axis(self, array):
        require(array.shape)
        return self.rng.randrange(-len(array.shape), len(array.shape))

    def axes(self, array):
        count = self.rng.randint(1, max(len(array.shape), 1))
        require(array.shape)
        return tuple(self.rng.sample(range(len(array.shape)), count))

    def number(self):
        constants = "0.5", "-0.75", "2", "np.float64(0.3)", f"0.25 * {self.pick(*self.counters)}"
        if self.chance(0.25):
            return self.first_fit(lambda: self.pick(_total, _element)(self), lambda s: s.kind == "f").text
        return f"({self.pick(*constants, *self.numbers)})"

    def integer(self, size):
        """An index into an axis. Now and then it is out of range."""
        counter = self.pick(*self.counters)
        inside = f"{counter} % {size}", f"-1 - {counter} % {size}", f"min({counter}, {size - 1})"
        risky = [counter, f"{counter} - 1"] * (size >= 5 or self.chance(0.2))
        return self.pick(*inside, *risky, *[str(self.rng.randrange(-size, size))] * 2)

    def slice(self, size):
        counter = self.pick(*self.counters)
        start = f"{counter} % {max(size - 1, 1)}"
        fixed = ":", ":", ":", "1:", ":-1", "1:-1", "::-1", "::2", "1::2", "-2:", ":1"
        return self.pick(
            *fixed, f"{start}:{start} + 2", *[f"{counter}:{counter} + 2", f":{counter}"] * self.chance(0.2)
        )

    def basic_key(self, shape):
        parts = [self.integer(n) if n and self.chance(0.25) else self.slice(n) for n in shape]
        if self.chance(0.1):
            parts.insert(self.rng.randint(0, len(parts)), "None")
        cut = self.rng.randint(1, len(parts))
        return ", ".join(self.pick(parts, parts[:cut], ["...", *parts[cut:]]))

    def indices(self, size, most_axes=2):
        """An array of indices into an axis. Now and then some are out of range."""
        if (held := [name for name, made_for in self.places if made_for <= size]) and self.chance(0.7):
            return self.pick(*held)
        if self.chance(0.2):
            return str([self.rng.randrange(-size, size) for _ in range(3)])
        whole = self.array("i", depth=1, fits=lambda s: 1 <= len(s.shape) <= most_axes)
        risky = [whole.text, f"{whole} + {self.pick(*self.counters)}"] * self.chance(0.3)
        return self.pick(
            f"{whole} % {size}", f"xp.clip({whole}, 0, {size - 1})", f"{whole} % {size} - {size}", *risky
        )

    def advanced_key(self, shape, most_axes=2):
        parts = [self.pick(":", ":", self.slice(size), self.integer(size)) for size in shape]
        indices = self.indices(min(shape), most_axes)
        for axis in self.rng.sample(range(len(shape)), min(self.pick(1, 1, 2), len(shape))):
            parts[axis] = self.pick(indices, self.indices(shape[axis], most_axes))
        return ", ".join(parts)

    def mask_for(self, array):
        """The slices before a mask in a key, and the mask."""
        start = self.rng.randrange(len(array.shape)) * self.chance(0.3)
        stop = len(array.shape) if self.chance(0.6) else self.rng.randint(start + 1, len(array.shape))
        part = ", ".join(":" if start <= axis < stop else "0" for axis in range(len(array.shape)))
        own = f"abs({array}[{part}]) > {self.pick(0.313, 0.713)}"
        try:
            mask = (
                self.array("b", 1, lambda s: s.shape == array.shape[start:stop]).text
                if self.chance(0.5)
                else own
            )
        except Unfit:
            mask = own
        return ":, " * start, mask

    def view(self, kinds="bifc"):
        """An array that exists, or a view of one, most often of a recent one."""

        def draw():
            array = self.sample(self.pick(*self.arrays, *self.arrays[-2:] * 2))
            require(array.kind in kinds)
            while self.chance(0.4) and array.shape:
                array = self.sample(self.pick(_sliced, _sliced, _turned, _reshaped, _part)(self, array))
            return array.text

        return self.first_fit(draw, lambda s: s.kind in kinds and s.shape and math.prod(s.shape))

    def array(self, kinds=None, depth=2, fits=lambda sample: True):
        kinds = kinds or self.pick("f", "f", "f", "fi", "c" if self.has_complex else "f", "bifc")

        def draw():
            if depth == 0 or self.chance(0.25):
                return self.view(kinds).text
            form = self.rng.choices(list(_FORMS), list(_FORMS.values()))[0]
            return f"({form(self, self.pick(*kinds), depth - 1)})"

        return self.first_fit(draw, lambda s: s.kind in kinds and s.shape and math.prod(s.shape) and fits(s))

    def beside(self, shape, kinds, depth):
        """An operand that broadcasts to a shape."""
        if self.chance(0.8) and shape:
            try:
                return self.array(kinds, depth, lambda s: _broadcasts(s.shape, shape)).text
            except Unfit:
                pass
        if "f" in kinds or "c" in kinds:
            return self.pick(self.number(), *[f"xp.linspace(-1, amount, {n})" for n in shape[-1:] if n > 1])
        return self.pick("3", "-2", self.pick(*self.counters)) if "i" in kinds else "True"


def require(condition):
    if not condition:
        raise Unfit


def _broadcasts(shape, wanted):
    return len(shape) <= len(wanted) and all(
        a in (1, b) for a, b in zip(shape[::-1], wanted[::-1], strict=False)
    )


def _sliced(w, x):
    return f"{x}[{w.basic_key(x.shape)}]"


def _turned(w, x):
    order, axis = w.rng.sample(range(len(x.shape)), len(x.shape)), w.axis(x)
    calls = f"moveaxis({x}, {axis}, 0)", f"flip({x}, {axis})", f"expand_dims({x}, {axis})", f"squeeze({x})"
    return w.pick(f"{x}.T", f"{x}.transpose{(*order,)}", f"{x}.swapaxes({axis}, -1)", f"xp.{w.pick(*calls)}")


def _reshaped(w, x):
    shapes = "-1", f"{x.shape[0]}, -1", f"-1, {x.shape[-1]}", f"{x.shape[::-1]}", "1, -1, 1", "2, -1"
    return w.pick(f"{x}.reshape({w.pick(*shapes)})", f"{x}.ravel()")


def _part(w, x):
    require(x.kind == "c")
    return f"{x}.{w.pick('real', 'imag')}"


def _element(w):
    x = w.view("f")
    return f"{x}[{', '.join(map(w.integer, x.shape))}]"


def _total(w):
    x = w.array("f", 1)
    picked = f"{x}[{''.join(w.mask_for(x))}]"
    methods = "mean()", "max()", "min()", "std()", "var(ddof=1)", "sum() * 0.01"
    norms = f"xp.linalg.norm({x}.ravel())", f"xp.vdot({x}, {x})", f"{x}.ravel() @ {x}.flatten()"
    scaled = f"0.01 * ({w.pick(*norms)})", f"0.01 * {picked}.sum()"
    return f"({w.pick(*(f'{x}.{method}' for method in methods), *scaled)})"


def _elementwise(w, kind, depth):
    x = w.array("f" if kind == "b" and w.chance(0.6) else kind, depth)
    y = w.beside(x.shape, {"b": x.kind, "i": "i", "f": "fib", "c": "cf"}[kind], depth)
    if kind == "b":
        logical = f"{x} & {y}", f"{x} ^ {y}", f"~{x}", f"xp.logical_or({x}, {y})", f"{x} == {y}"
        tests = (
            f"{x} > 0.137",
            f"{x} < {y} + 0.0171",
            f"xp.signbit({x} - 0.213)",
            f"xp.isclose({x}, {y}, atol=0.317)",
        )
        return w.pick(*(logical if x.kind == "b" else tests))
    common = (
        f"{x} + {y}",
        f"{y} - {x}",
        f"{x} * {y}",
        f"-{x}",
        f"{x} ** 2",
        f"xp.where({w.beside(x.shape, 'b', 0)}, {x}, {y})",
    )
    own = {
        "i": (
            *(
                f"{x} % 3",
                f"{x} // 2",
                f"{x} % ({y} | 1)",
                f"{x} & {y}",
                f"{x} ^ 5",
                f"~{x}",
                f"{x} << 1",
                f"{x} >> 1",
            ),
            *(
                f"xp.fmod({x}, 3)",
                f"xp.minimum({x}, {y})",
                f"xp.gcd({x}, 6)",
                f"{x} ** ({y} & 1)",
                f"abs({x})",
            ),
        ),
        "f": (
            *(f"{x} / (1.5 + abs({y}))", f"xp.hypot({x}, {y})", f"xp.fmax({x}, {y})", f"xp.expm1(-abs({x}))"),
            *(
                f"xp.log1p(abs({x}))",
                f"xp.copysign({x}, {y} + 0.137)",
                f"({x} + 0.0137) % 0.71",
                f"xp.sinc({x})",
            ),
            *(f"({x} + 0.0137) // 0.31", f"xp.round({x} + 0.00137, 1)", f"xp.heaviside({x} - 0.137, 0.5)"),
            *(f"xp.clip({x}, -0.5, {y})", f"xp.select([{x} > 0.513, {x} < -0.213], [{x}, {y}], 0.25)"),
            *(
                f"xp.logaddexp({x}, {y})",
                f"xp.nan_to_num({x})",
                f"xp.polyval([0.5, amount, 1], {x})",
                f"xp.cos({x})",
            ),
        ),
        "c": (
            *(f"{x} / (1.5j + abs({y}))", f"xp.exp(0.1 * {x})", f"{x}.conj()", f"{x} * (0.5 - 1j * amount)"),
            *(f"xp.sqrt({x} + 9.0)", f"{x} * xp.exp(1j * {w.pick(*w.counters)})", f"{x} - {x}.mean()"),
        ),
    }
    return w.pick(*common, *own[kind])


def _converted(w, kind, depth):
    x = w.array("c" if w.has_complex and kind == "f" and w.chance(0.5) else w.pick("f", "i"), depth)
    if x.kind == "c":
        return w.pick(f"abs({x})", f"xp.angle({x} + 9.0)", f"{x}.real", f"xp.imag({x})")
    whole = f"xp.floor(2.7 * {x} + 0.137).astype(int)", f"(2.7 * {x} + 0.137).astype(np.int32)"
    forms = {
        "b": [f"{x} > 0.137"],
        "i": whole,
        "f": [f"{x}.astype(float)"],
        "c": [f"1j * {x}", f"{x}.astype(complex)"],
    }
    require(kind != "c" or w.has_complex)
    return w.pick(*forms[kind])


def _viewed(w, kind, depth):
    return w.pick(_sliced, _sliced, _turned, _reshaped)(w, w.array(kind, depth))


def _reduced(w, kind, depth):
    x = w.array(kind, depth)
    axis, keep = w.pick(w.axis(x), w.axis(x), w.axes(x)), w.pick("", ", keepdims=True")
    methods = {
        "b": ["any", "all"],
        "i": ["sum", "max"],
        "f": ["sum", "mean", "min", "max", "var"],
        "c": ["sum", "mean"],
    }
    others = [f"xp.cumsum({x}, axis={w.axis(x)})", f"{x} - {x}.mean(axis={axis}, keepdims=True)"]
    others += [f"xp.linalg.norm({x}, axis={w.axis(x)})", f"xp.cos({x}).prod(axis={axis})"] * (kind == "f")
    others += [
        f"{x}.{w.pick('argmin', 'argmax')}(axis={w.axis(x)})",
        f"xp.count_nonzero({x}, axis={axis})",
    ] * (kind == "i")
    return w.pick(*[f"{x}.{w.pick(*methods[kind])}(axis={axis}{keep})"] * 4, *others)


def _shifted(w, kind, depth):
    x = w.array(kind, depth)
    axis, axes = w.axis(x), w.axes(x)
    shifts = ", ".join(w.pick("1", "-1", "-2", "9", w.pick(*w.counters)) for _ in axes)
    widths = w.pick(1, (1, 2), tuple((w.pick(0, 1), w.pick(0, 4)) for _ in x.shape))
    mode = w.pick(
        "", ", constant_values=1", *(f", mode={m!r}" for m in ("edge", "wrap", "reflect", "symmetric"))
    )
    spacing = w.pick("", ", 0.5", ", amount", f", xp.arange({x.shape[axis]}) ** 1.5")
    return "xp." + w.pick(
        *[f"roll({x}, ({shifts},), axis={axes})", f"pad({x}, {widths}{mode})"] * 2,
        f"roll({x}, 2)",
        f"diff({x}, {w.pick(1, 1, 2)}, axis={axis}{w.pick('', '', ', prepend=0')})",
        f"gradient({x}{spacing}, axis={axis}{w.pick('', ', edge_order=2')})",
        w.pick(f"tile({x}, 2)", f"repeat({x}, 2, axis={axis})"),
    )


def _joined(w, kind, depth):
    x = w.array(kind, depth)
    y, axis = w.pick(f"{x} * {w.beside(x.shape, 'i', 0)}", f"{x}[::-1]", f"xp.ones({x.shape})"), w.axis(x)
    joins = (
        f"stack([{x}, {y}], axis={axis})",
        f"concatenate(({x}, {y}, {x}), axis={axis})",
        f"vstack([{y}, {x}])",
    )
    return "xp." + w.pick(*joins, f"array([{x}, {y}])")


def _gathered(w, kind, depth):
    x = w.array(kind, depth)
    axis = w.axis(x)
    return w.pick(
        *[f"{x}[{w.advanced_key(x.shape)}]"] * 4,
        f"xp.take({x}, xp.asarray({w.indices(x.shape[axis])}), axis={axis})",
    )


def _counted(w, kind, depth):
    x = w.array("f" if kind == "f" else "i", depth)
    axis, whole = w.axis(x), f"xp.floor(2.7 * {x} + 0.137).astype(int)"
    return w.pick(
        f"xp.bincount({whole}.ravel() % 4, {f'{x}.ravel()' if kind == 'f' else None}, minlength=4)",
        f"xp.take_along_axis({x}, {whole} % {x.shape[axis]}, axis={axis})",
        f"xp.broadcast_to({x}, {(2, *x.shape)}) + 1",
    )


def _made(w, kind, depth):
    shape = w.view().shape
    dtype = {"b": "bool", "i": "int", "f": "float", "c": "complex"}[kind]
    require(kind != "c" or w.has_complex)
    vectors = f"xp.arange({shape[0]}), xp.arange({shape[-1]})"
    grid = f"xp.meshgrid({vectors}, indexing={w.pick('ij', 'xy')!r})[{w.pick(0, 1)}]"
    return w.pick(
        *(
            f"xp.zeros({shape}, {dtype})",
            f"xp.full({shape}, 2, dtype={dtype})",
            f"{w.array(kind, depth)}.copy()",
        ),
        *(f"xp.arange({shape[-1]}, dtype={dtype})", f"xp.linspace(0, amount, {shape[-1]})", grid),
    )


def _from_library(w, kind, depth):
    x = w.array("c" if kind == "c" and w.chance(0.5) else "f", depth)
    if w.has_complex:
        axis = f"axis={w.axis(x)}, norm='ortho'"
        back = f"irfft(xp.fft.rfft({x}, {axis}) * 0.5j, {axis})"
        return "xp.fft." + w.pick(
            f"fft({x}, {axis})", f"ifft2({x})", f"rfft({x}, {axis})", back, f"fftshift({x})"
        )
    size = x.shape[-1]
    matrix = f"(xp.eye({size}) * {w.pick('2.0', '2.0', '2.0', 'trips')} + xp.zeros({size}))"
    solves = f"{x} @ xp.linalg.inv({matrix})", f"xp.linalg.solve({matrix}, {x}.reshape(-1, {size}).T)"
    return w.pick(*solves, f"0.1 * {x} @ {x}.swapaxes(-1, -2)", f"xp.sort({x}, axis={w.axis(x)})")


_FORMS = {
    _elementwise: 12,
    _converted: 3,
    _viewed: 2,
    _reduced: 4,
    _shifted: 5,
    _joined: 2,
    _gathered: 4,
    _counted: 1,
    _made: 1,
    _from_library: 2,
}
