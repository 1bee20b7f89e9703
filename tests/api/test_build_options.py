"""The options that say where and whether a stencil is compiled."""

import functools

from stencilgen import gtscript
from stencilgen.errors import BuildError
from tests.api.stencils import (
    DOMAIN,
    ORIGIN,
    assert_close,
    assert_refused,
    blank,
    expected_slope,
    noise,
    slope,
)


def test_first_call_builds_and_later_stencils_load(tmp_path):
    define = functools.partial(
        gtscript.stencil, "dace:cpu", slope, cache_settings={"root_path": str(tmp_path), "dir_name": "built"}
    )

    def compiles(**options):
        stencil, out = define(build_info=(build_info := {}), **options), blank()
        assert set(build_info) == {"parse_time", "module_time", "codegen_time", "build_time", "load_time"}
        stencil(noise(), out, origin=ORIGIN, domain=DOMAIN)
        assert_close(out, expected_slope(noise(), blank()))
        return bool(build_info["build_time"])

    reluctant = define(raise_if_not_cached=True)
    assert_refused(BuildError, "`slope` is not in the cache", reluctant, noise(), blank(), origin=ORIGIN)
    assert not list(tmp_path.rglob("slope*"))
    assert compiles()
    assert list(tmp_path.glob("built/slope*"))
    assert not compiles()
    assert not compiles(raise_if_not_cached=True)
    assert compiles(rebuild=True)
