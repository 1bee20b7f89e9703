"""Fixtures for the language tests. Stencils that are wrong, generated or oddly saved are given as text."""

import importlib.util
import itertools
import textwrap

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.errors import GTError

PRELUDE = """\
import math
import numpy as np
from stencilgen import gtscript
from stencilgen.gtscript import IJ, IJK, JK, I, J, K, Field, GlobalTable

HALF, NOTHING, TEXT, ITEMS, PAIR = 0.5, None, "text", [1, 2], (1, 2)
BYTE, HUGE, EDGE, TOP = np.uint8(1), 10**5000, J[0] + 1, K[-1]

def plain(x):
    return x

@gtscript.function
def ddx(f):
    return f[1, 0, 0] - f

@gtscript.function
def both(x, y=1.0):
    return x, y

@gtscript.function
def seven():
    return 7

"""
PARAMETERS = (
    "a: Field[float], out: Field[float], n: Field[int], surface: Field[IJ, int], column: Field[K, float], "
    "v: Field[(float, (2,))], m: Field[(float, (2, 3))], table: GlobalTable[(float, (4,))], "
    "s: float, on: bool"
)


@pytest.fixture
def load(tmp_path):
    """`load(text_or_bytes)` saves a module and imports it."""
    numbers = itertools.count()

    def load(source, name=None):
        path = tmp_path / (name or f"module{next(numbers)}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
        spec = importlib.util.spec_from_file_location("sample", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def source_of():
    """A module that defines `sample`. With an `order`, `body` goes into one interval over all levels."""

    def source_of(body, order="PARALLEL", parameters=PARAMETERS, before=""):
        body = textwrap.dedent(body).strip("\n")
        if order:
            body = f"with computation({order}), interval(...):\n{textwrap.indent(body, '    ')}"
        body = textwrap.indent(body, "    ")
        return f"{PRELUDE}{textwrap.dedent(before)}\ndef sample({parameters}):\n{body}\n"

    return source_of


@pytest.fixture
def define(load):
    """`define(source, **options)` makes a stencil of the module's `sample`."""
    return lambda source, backend="numpy", **options: gtscript.stencil(
        backend, load(source).sample, **options
    )


@pytest.fixture
def refused(load):
    """Checks the whole report on a source in which `«...»` marks the place to blame."""

    def refused(marked, kind, message, hint, **options):
        module = load(marked.replace("«", "").replace("»", ""))
        with pytest.raises(GTError) as caught:
            gtscript.stencil("numpy", module.sample, **options)
        number, line = next((n, line) for n, line in enumerate(marked.split("\n"), 1) if "«" in line)
        before, blamed, after = line.replace("»", "«").split("«")
        report = str(caught.value).split("\n")
        assert report[:3] == [
            f"{module.__file__}:{number}:{len(before) + 1}: {message}",
            report[1] if len(line) > 160 else f"    {before.lstrip()}{blamed}{after}",
            report[2] if len(line) > 160 else f"    {' ' * len(before.lstrip())}{'^' * len(blamed)}",
        ]
        assert hint in report[-1]
        assert type(caught.value) is kind
        return caught.value

    return refused


@pytest.fixture
def noise():
    """`noise(*shape)` gives new values between -1 and 1, the same in each run."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.uniform(-1.0, 1.0, shape)


@pytest.fixture
def evaluate(define, source_of, backend, run):
    """`evaluate(expressions, **inputs)` gives each expression's value along I, all from one stencil."""

    def evaluate(expressions, result=np.float64, options=None, **inputs):
        arrays = {name: np.array(values).reshape(-1, 1, 1) for name, values in inputs.items()}
        size = len(next(iter(arrays.values())))
        outputs = {f"out{n}": np.zeros((size, 1, 1), result) for n in range(len(expressions))}
        parameters = ", ".join(f"{name}: Field['{x.dtype}']" for name, x in (arrays | outputs).items())
        dtypes = {str(x.dtype): x.dtype for x in (arrays | outputs).values()}
        body = "\n".join(f"{name} = {text}" for name, text in zip(outputs, expressions, strict=True))
        stencil = define(source_of(body, parameters=parameters), backend, dtypes=dtypes, **(options or {}))
        run(stencil, **arrays, **outputs)
        return {text: x.ravel() for text, x in zip(expressions, outputs.values(), strict=True)}

    return evaluate
