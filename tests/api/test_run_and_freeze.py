"""The two calls that infer nothing."""

import copy

import numpy as np
import pytest

from stencilgen import FrozenStencil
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


def test_run_converts_scalars_and_ignores_extra_origins(backend, run):
    origin = ORIGINS | {"_all_": (0, 0, 0), "stranger": (9,)}
    for gain in [2, 3, 2.5, np.float32(0.5), True]:
        src, out = noise(), blank()
        run(build(slope, backend).run, DOMAIN, origin, None, src=src, out=out, gain=gain)
        assert_close(out, expected_slope(src, blank(), gain))


def test_run_follows_its_origin_and_domain(backend, run):
    for origin, domain in 2 * [
        (ORIGIN, DOMAIN),
        (ORIGIN, (1, 1, 1)),
        ((2, 2, 1), (1, 1, 1)),
        (ORIGIN, (0, 4, 4)),
    ]:
        src, out, origins = noise(), blank(), {"src": origin, "out": origin}
        run(build(slope, backend).run, _domain_=domain, _origin_=origins, src=src, out=out, gain=1.0)
        assert_close(out, expected_slope(src, blank(), 1.0, origin, domain))


@pytest.mark.parametrize(("origin", "domain"), [({"src": ORIGIN}, DOMAIN), (None, DOMAIN), (ORIGINS, None)])
def test_run_infers_nothing(backend, origin, domain):
    message = "`run` needs `_domain_`, and an entry in `_origin_` for each of src, out"
    assert_refused(ValueError, message, build(slope, backend).run, domain, origin, src=noise(), out=blank())


def test_frozen_stencil_takes_new_arrays_of_any_size(backend, run):
    frozen = build(slope, backend).freeze(origin=ORIGINS, domain=DOMAIN)
    for gain, shape in enumerate([(7, 6, 5), (7, 6, 5), (9, 6, 5), (8, 7, 6), (7, 6, 5)]):
        src, out = noise(shape, seed=gain), blank(shape)
        run(frozen, src=src, out=out, gain=gain)
        assert_close(out, expected_slope(src, blank(shape), gain))


def test_frozen_stencil_keeps_what_it_was_given(backend, run):
    stencil, origin, domain = build(slope, backend), {name: list(ORIGIN) for name in ORIGINS}, list(DOMAIN)
    frozen = stencil.freeze(origin=origin, domain=domain)
    origin["src"][0] = domain[0] = 2
    assert isinstance(frozen, FrozenStencil) and copy.deepcopy(frozen) is frozen
    assert (frozen.stencil_object, frozen.origin, frozen.domain) == (stencil, ORIGINS, DOMAIN)
    assert repr(frozen) == f"<stencil slope(src, out, gain) on {backend}, frozen on (5, 4, 4)>"
    src, out = noise(), blank()
    run(frozen, src=src, out=out)
    assert_close(out, expected_slope(src, blank()))


def test_frozen_fields_of_other_ranks(backend, run):
    origin = {"plane": (1, 0), "column": (2,), "vector": (0, 1, 0, 0), "table": (0,), "out": (0, 0, 1)}
    plane, column, vector, table, out = noise((7, 6)), noise(5), noise((7, 6, 5, 2)), noise(3), blank()
    frozen = build(ranks, backend).freeze(origin=origin, domain=(6, 5, 3))
    run(frozen, plane=plane, column=column, vector=vector, table=table, out=out)
    want = blank()
    want[:6, :5, 1:4] = plane[1:, :5, None] + column[2:] * vector[:6, 1:, :3, 1] + table[2]
    assert_close(out, want)


@pytest.mark.parametrize("domain", [(0, 4, 4), (5, 0, 4), (5, 4, 0)])
def test_frozen_on_an_empty_domain_does_nothing(backend, run, domain):
    out = blank()
    run(build(ends, backend).freeze(origin=ORIGINS, domain=domain), src=noise(), out=out)
    assert_close(out, blank())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"origin": ORIGIN}, "'src' origin None is not a 3-dimensional integer tuple"),
        ({"origin": {"_all_": ORIGIN}}, "'src' origin None"),
        ({"origin": ORIGINS | {"out": (1, 1)}}, "'out' origin (1, 1) is not a 3-dimensional integer tuple"),
        ({"origin": ORIGINS | {"out": (1, 1, 0.5)}}, "Invalid origin for field 'out'"),
        ({"domain": None}, "Invalid 'domain' value"),
        ({"domain": (5, 4, -1)}, "Compute domain is invalid"),
        ({"domain": (5, 4, 1)}, "Compute domain too small"),
    ],
)
def test_freeze_refuses(backend, changes, message):
    where = {"origin": ORIGINS, "domain": DOMAIN} | changes
    assert_refused(ValueError, message, build(ends, backend).freeze, **where)


def test_frozen_origin_must_leave_room_for_the_halo(backend, run):
    frozen = build(slope, backend).freeze(origin=ORIGINS | {"src": (0, 1, 0)}, domain=DOMAIN)
    assert_refused(ValueError, "Origin for field src too small", run, frozen, src=noise(), out=blank())


def test_frozen_call_takes_only_the_parameters_by_keyword(backend):
    frozen = build(slope, backend).freeze(origin=ORIGINS, domain=DOMAIN)
    assert_refused(TypeError, "unexpected argument 'domain'", frozen, src=noise(), out=blank(), domain=DOMAIN)
    with pytest.raises(TypeError, match="positional"):
        frozen(noise(), blank())
