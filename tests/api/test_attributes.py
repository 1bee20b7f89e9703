# ruff: noqa: F821, F841
"""What a stencil says about itself, and lazy stencils."""

import copy

import numpy as np
import pytest

from stencilgen import StencilObject, gtscript
from stencilgen.errors import GTScriptSymbolError
from stencilgen.gtscript import Field
from stencilgen.info import AccessKind, DomainInfo, FieldInfo, ParameterInfo
from tests.api.stencils import (
    DOMAIN,
    ORIGIN,
    ORIGINS,
    assert_close,
    assert_refused,
    blank,
    build,
    ends,
    expected_slope,
    noise,
    ranks,
    slope,
)

FLOAT = np.dtype(np.float64)


def scaled(data: Field[float]):
    from __externals__ import FACTOR

    with computation(PARALLEL), interval(...):
        data = FACTOR * data


def misspelt(out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = nowhere


def test_field_info(backend):
    assert build(slope, backend).field_info == {
        "src": FieldInfo(AccessKind.READ, ((1, 1), (1, 0), (0, 1)), ("I", "J", "K"), (), FLOAT),
        "out": FieldInfo(AccessKind.WRITE, ((0, 0), (0, 0), (0, 0)), ("I", "J", "K"), (), FLOAT),
    }


@pytest.mark.parametrize(
    ("name", "axes", "data_dims", "mask"),
    [
        ("plane", "IJ", (), (True, True, False)),
        ("column", "K", (), (False, False, True)),
        ("vector", "IJK", (2,), (True, True, True, True)),
        ("table", "", (3,), (False, False, False, True)),
    ],
)
def test_derived_field_info(name, axes, data_dims, mask):
    info = build(ranks, "numpy").field_info[name]
    assert (info.axes, info.data_dims, info.mask, info.domain_mask) == (
        tuple(axes),
        data_dims,
        mask,
        mask[:3],
    )
    assert (info.domain_ndim, info.ndim) == (len(axes), sum(mask))


def test_access_kinds_and_negative_boundaries():
    def kinds(
        ahead: Field[float], updated: Field[float], reused: Field[float], idle: Field[float], x: float, n: int
    ):
        with computation(PARALLEL), interval(1, -2):
            reused = x * ahead[2, 0, 0]
            updated += reused

    stencil = gtscript.stencil("numpy", kinds)
    assert [str(info.access) for info in stencil.field_info.values()] == [
        "READ",
        "READ_WRITE",
        "WRITE",
        "NONE",
    ]
    boundary = stencil.field_info["ahead"].boundary
    assert boundary == ((-2, 2), (0, 0), (-1, -2))
    assert (boundary.lower_indices, boundary.upper_indices) == ((-2, 0, -1), (2, 0, -2))
    assert boundary.frame_size == (0, 0, -3)
    assert stencil.parameter_info == {
        "x": ParameterInfo(AccessKind.READ, FLOAT),
        "n": ParameterInfo(AccessKind.NONE, np.dtype(np.int64)),
    }


@pytest.mark.parametrize(("definition", "levels"), [(slope, 0), (ends, 3)])
def test_domain_info(definition, levels):
    assert build(definition, "numpy").domain_info == DomainInfo(("I", "J"), "K", levels, 3)


def test_descriptive_attributes(backend):
    stencil = gtscript.stencil(
        backend, scaled, externals={"FACTOR": 2.0}, name="model.core.twice", rebuild=True
    )
    assert isinstance(stencil, StencilObject)
    assert (stencil.backend, stencil.definition_func, stencil.constants) == (backend, scaled, {"FACTOR": 2.0})
    assert stencil.options.items() >= {"name": "twice", "module": "model.core", "rebuild": True}.items()
    assert "data = FACTOR * data" in stencil.source
    assert repr(stencil) == f"<stencil twice(data) on {backend}>"
    assert build(slope, backend).__doc__ == slope.__doc__


def test_fingerprint_and_class_name_tell_stencils_apart():
    def identity(backend="numpy", factor=2.0, **options):
        stencil = gtscript.stencil(backend, scaled, externals={"FACTOR": factor}, **options)
        return stencil._gt_id_, type(stencil).__name__

    assert identity() == identity()
    others = [identity(), identity("debug"), identity(factor=3.0), identity(name="b"), identity(name="a.b")]
    assert [len(set(column)) for column in zip(*others, strict=True)] == [len(others)] * 2


def test_copies_are_the_stencil():
    stencil = build(slope, "numpy")
    assert copy.copy(stencil) is copy.deepcopy(stencil) is stencil


def test_default_backend(monkeypatch):
    monkeypatch.delenv("STENCILGEN_BACKEND", raising=False)
    assert gtscript.stencil(slope).backend == "dace:cpu"
    monkeypatch.setenv("STENCILGEN_BACKEND", "debug")
    assert gtscript.stencil(slope).backend == "debug"
    assert gtscript.stencil("numpy", slope).backend == "numpy"
    monkeypatch.setenv("STENCILGEN_BACKEND", "cuda")
    assert_refused(ValueError, "unknown backend 'cuda' in STENCILGEN_BACKEND", gtscript.stencil, slope)


def test_lazy_stencil_has_every_way_in(backend, run):
    lazy, src = gtscript.lazy_stencil(backend, slope), noise()
    for target, where in [
        (lazy, {"origin": ORIGIN, "domain": DOMAIN}),
        (lazy.run, {"_origin_": ORIGINS, "_domain_": DOMAIN}),
        (lazy.freeze(origin=ORIGINS, domain=DOMAIN), {}),
        (copy.deepcopy(lazy), {"origin": ORIGIN, "domain": DOMAIN}),
    ]:
        out = blank()
        run(target, src=src, out=out, gain=2.0, **where)
        assert_close(out, expected_slope(src, blank(), 2.0))


def test_lazy_stencil_attributes():
    lazy = gtscript.lazy_stencil(backend="numpy", externals={"FACTOR": 2.0})(scaled)
    assert isinstance(lazy.implementation, StencilObject) and lazy.implementation is lazy.implementation
    assert lazy.field_info is lazy.implementation.field_info
    assert (lazy.backend.name, lazy.builder.definition) == ("numpy", scaled)
    assert lazy.builder.externals == {"FACTOR": 2.0}
    assert not hasattr(lazy, "nothing")
    assert isinstance(gtscript.lazy_stencil("numpy", slope, eager=True), StencilObject)


def test_lazy_stencil_reports_mistakes_when_asked_to():
    assert_refused(GTScriptSymbolError, "nowhere", gtscript.lazy_stencil, "numpy", misspelt)
    lazy = gtscript.lazy_stencil("numpy", misspelt, check_syntax=False)
    assert_refused(GTScriptSymbolError, "nowhere", lazy.check_syntax)
    assert_refused(GTScriptSymbolError, "nowhere", lazy, blank())
