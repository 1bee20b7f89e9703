import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import stencilgen
from stencilgen.aot import processors

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLE = ROOT / "examples/bundle"
C = ["gcc", "-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
FORTRAN = ["gfortran", "-std=f2008", "-O2", "-Wall", "-Wextra", "-Werror", "-Wno-compare-reals", "-cpp"]

if processors.system() != processors.SYSTEM:
    collect_ignore_glob = ["test_*.py", "gpu"]


def needs(*programs):
    is_missing = not all(map(shutil.which, programs))
    return pytest.mark.skipif(is_missing, reason=f"needs {', '.join(programs)}")


def once(name, fill):
    """A folder that all of pytest's workers share. It is moved after `fill` has made it."""
    folder = Path(os.environ["STENCILGEN_CACHE"], ".bundles", name)
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            fill(folder.with_suffix(".first"))
            folder.with_suffix(".first").rename(folder)
    return folder


@pytest.fixture(scope="session")
def built():
    """`built(name, source, **options)` is a bundle's folder."""
    return lambda name, source, **options: once(
        name, lambda out: stencilgen.compile(source, out, name=name, **options)
    )


@pytest.fixture(scope="session")
def folder(built):
    return built("kernels", HERE / "kernels.py", layouts=("KJI",))


@pytest.fixture(scope="session")
def heat(built):
    return built("heat", EXAMPLE / "heat.py", layouts=("KJI",))


@pytest.fixture(scope="session")
def bundle(folder):
    return stencilgen.load(folder)


def run(command, cwd, status=0, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(code, cwd, **variables):
    return run([sys.executable, "-c", code], cwd, PYTHONPATH=str(ROOT), **variables)


def link(compiler, source, bundles, cwd):
    """Builds `main` from one file's text, with the flags that pkg-config gives."""
    is_fortran, flags, modules = compiler[0] in ("gfortran", "mpifort"), [], []
    for each in bundles:
        path = {"PKG_CONFIG_PATH": str(each / "lib/pkgconfig")}
        name = next((each / "include").glob("*.h")).stem
        flags += run(["pkg-config", "--cflags", "--libs", name], cwd, **path).split()
        modules += run(["pkg-config", "--variable=fortran_source", name], cwd, **path).split() * is_fortran
    (file := cwd / ("main.f90" if is_fortran else "main.c")).write_text(source)
    run([*compiler, *modules, file, *flags, "-o", "main"], cwd)
    return cwd / "main"
