"""Each word of the generated bindings, as a user's name for an argument, a function or a bundle."""

import re

import pytest

from stencilgen.aot.building import _bundle_name
from stencilgen.aot.c_header import write_header
from stencilgen.aot.fortran import write_module
from stencilgen.aot.manifest import Entry, Parameter, Setting
from stencilgen.aot.signatures import find_signatures
from stencilgen.ir.types import DType
from tests.aot.conftest import FORTRAN, C, needs, run


def binding(write, bundle="model", function="step", names=()):
    """Of a stencil and a program that take numbers called `names`."""
    numbers = [Parameter(name, "float64", None, 1) for name in names]
    numbers += [Parameter(f"a_{dtype}", str(dtype), None, 1) for dtype in DType]
    field = Parameter("a_field", "float64", 3, 3, axes="IJK", boundary=((0, 0),) * 3)
    unused = Parameter("an_unused", "float64", None, 0)
    state = [Parameter(name, "float64", 1, 3, is_state=True, shape=(2,), strides=(1,)) for name in ("u", "v")]
    state.append(Parameter("time", "float32", None, 3, is_state=True))
    settings = tuple(Setting(each.name, (), "0", each.dtype) for each in numbers)
    made = {"changeable": settings, "create_symbol": "sg_create"}
    entries = [
        Entry(function, "", (field, unused, *numbers), "sg_stencil", "dace:gpu"),
        Entry("advance", "", (*state, *numbers), "sg_program", results=("int32", "bool"), **made),
    ]
    return write(bundle, find_signatures(bundle, entries), True)


def words_of(text):
    code = re.sub(r"(?ms)^ *! .*?$|/\*.*?\*/", "", text)
    return sorted(set(re.findall(r"\b[A-Za-z]\w*", code)) - {"u", "v", "time", "model"})


def foreign(words):
    return [word for word in words if not word.startswith(("a_", "an_", "model_"))]


@needs("gcc", "gfortran")
@pytest.mark.parametrize(
    ("write", "file", "compiler"), [(write_module, "model.f90", FORTRAN), (write_header, "model.c", C)]
)
def test_an_argument_may_have_any_name(tmp_path, write, file, compiler):
    (tmp_path / file).write_text(binding(write, names=foreign(words_of(binding(write)))))
    run([*compiler, "-fsyntax-only", file], tmp_path)


@needs("gfortran")
def test_a_bundle_and_a_function_may_have_any_name(tmp_path):
    words = [*foreign(words_of(binding(write_module))), "c_sizeof", "c_size_t"]
    bundles = {_bundle_name(None, word): "step" for word in words if not word.startswith("sg_")}
    modules = [binding(write_module, *each) for each in bundles.items()]
    (tmp_path / "bundles.f90").write_text("\n".join(modules))
    run([*FORTRAN, "-fsyntax-only", "bundles.f90"], tmp_path)
    for word in (word for word in words if word.startswith(("c_", "error_"))):
        start, _, end = word.partition("_")
        (tmp_path / "function.f90").write_text(binding(write_module, _bundle_name(None, start), end))
        run([*FORTRAN, "-fsyntax-only", "function.f90"], tmp_path)
