"""`replace_gt4py`, each time in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import stencilgen

START = "import stencilgen\nstencilgen.replace_gt4py()\n"


@pytest.fixture
def python(tmp_path):
    """Runs a script beside another `gt4py`, which must lose, and returns the lines that it prints."""
    (tmp_path / "gt4py").mkdir()
    for name in ("__init__", "next"):
        (tmp_path / "gt4py" / f"{name}.py").write_text("IS_OTHER = True\n")

    def run_script(source, start=START):
        script = tmp_path / "script.py"
        script.write_text(start + textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, "-W", "error", script],
            env=os.environ | {"PYTHONPATH": str(Path(stencilgen.__file__).parents[1])},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run_script


def test_module_paths_give_our_objects_without_importing_dace(python):
    lines = python("""
        import importlib.util, sys
        import gt4py.cartesian.config
        import gt4py.storage as gt_storage
        from gt4py.cartesian import StencilObject, gtscript
        from gt4py.cartesian.definitions import AccessKind, DomainInfo, FieldInfo, GTError, ParameterInfo
        from gt4py.cartesian.definitions import GTSpecificationError, GTSyntaxError
        from gt4py.cartesian.frontend import gtscript_frontend
        from gt4py.cartesian.frontend.exceptions import GTScriptAssertionError, GTScriptSyntaxError
        from gt4py.cartesian.gtscript import __INLINED, Sequence, _FieldDescriptor, externals, types
        from gt4py.cartesian.gtscript import __externals__, __gtscript__
        from gt4py.cartesian.stencil_object import FrozenStencil
        from gt4py.cartesian.utils.compiler import cxx_compiler_defaults, gpu_configuration

        ours = stencilgen.gtscript
        words = [*ours.__all__, "atan2", "sign"]
        assert all(getattr(gtscript, name) is getattr(ours, name) for name in words)
        assert isinstance(gtscript.Field[float], _FieldDescriptor)
        assert gt_storage.zeros is gt4py.storage.cartesian.interface.zeros
        assert (StencilObject, FrozenStencil) == (stencilgen.StencilObject, stencilgen.FrozenStencil)
        assert gtscript_frontend.GTScriptSyntaxError is stencilgen.errors.GTScriptSyntaxError
        config = gt4py.cartesian.config
        assert config.cache_settings is stencilgen.building.cache.SETTINGS
        assert all(isinstance(config.cache_settings[key], str) for key in ("root_path", "dir_name"))
        config.build_settings["extra_compile_args"]["cxx"].append("-g")
        assert cxx_compiler_defaults(config.GT4PY_COMPILE_OPT_LEVEL).cxx_compile_flags == ""
        assert gpu_configuration(config.GT4PY_COMPILE_OPT_LEVEL).gpu_compile_flags == []
        assert importlib.util.find_spec("gt4py.cartesian") and not hasattr(gt4py, "IS_OTHER")
        print(sorted({"dace", "sympy"} & set(sys.modules)))
    """)
    assert lines == ["[]"]


def test_a_stencil_built_and_run_as_ndsl_does(python):
    lines = python("""
        import enum
        import gt4py
        import numpy as np
        from gt4py.cartesian import gtscript
        from gt4py.cartesian.gtc.passes.oir_pipeline import DefaultPipeline, OirPipeline
        from gt4py.cartesian.gtscript import *

        assert enum.IntEnum  # the star has not hidden the module
        Real3D = gtscript.Field[gtscript.IJK, np.float32]

        def edges(q: Real3D, out: Real3D, dt: np.float32):
            from gt4py.cartesian.__externals__ import i_end, i_start, on
            with computation(PARALLEL), interval(...):
                out = sqrt(q[-1, 0, 0]) * dt
                if __INLINED(on):
                    with horizontal(region[i_start, :], region[i_end, :]):
                        out = 0.5

        steps = {step.__name__: step for step in DefaultPipeline.all_steps()}
        pipeline = DefaultPipeline(skip=[steps["HorizontalExecutionMerging"], steps["KCacheDetection"]])
        assert isinstance(pipeline, OirPipeline)
        stencil = gtscript.stencil(
            definition=edges, backend="numpy", name="model.edges", dtypes={float: np.float32},
            externals={"i_start": I[0] + 1 - 1, "i_end": I[-1] + np.iinfo(np.int16).max, "on": True},
            rebuild=True, format_source=False, oir_pipeline=pipeline, build_info=(build_info := {}),
        )
        assert "build_time" in build_info
        WRITE = gt4py.cartesian.definitions.AccessKind.WRITE
        print([name for name, info in stencil.field_info.items() if info.access & WRITE])

        layout = {"backend": "numpy", "aligned_index": (1, 0, 0), "dimensions": ("I", "J", "K")}
        q, out = (gt4py.storage.full((4, 1, 1), 4, np.float32, **layout) for _ in range(2))
        origin = dict.fromkeys(["_all_", "q", "out"], (1, 0, 0))
        timings = {"__aggregate_data": True}
        stencil(q, out, np.float32(1), origin=origin, domain=(3, 1, 1), validate_args=True, exec_info=timings)
        stencil.run(q=q, out=out, dt=3.0, _origin_=origin, _domain_=(3, 1, 1), exec_info=timings)
        print(out.ravel().tolist(), timings[type(stencil).__name__]["ncalls"])
    """)
    assert lines == ["['out']", "[4.0, 0.5, 6.0, 6.0] 1"]


def test_cache_settings_move_the_cache(python, tmp_path, monkeypatch):
    monkeypatch.delenv("STENCILGEN_CACHE")
    lines = python("""
        import os, warnings
        import gt4py.cartesian.config
        from gt4py.cartesian import gtscript

        warnings.simplefilter("ignore", DeprecationWarning)  # DaCe's own
        gt4py.cartesian.config.cache_settings.update(root_path=os.getcwd(), dir_name=".gt_cache_000003")

        @gtscript.stencil(backend="gt:cpu_ifirst")
        def fill(out: gtscript.Field[float]):
            with computation(PARALLEL), interval(...):
                out = 2.0

        fill(out := gt4py.storage.zeros((2, 2, 2), backend="gt:cpu_ifirst"))
        print(out.sum())
    """)
    assert lines == ["16.0"]
    assert list(tmp_path.glob(".gt_cache_000003/fill*"))


def test_backends_describe_their_storage(python):
    lines = python("""
        import numpy as np
        from gt4py import storage
        from gt4py.cartesian.backend import REGISTRY, from_name

        axes = ("I", "J", "K", "0")
        for name in REGISTRY.names:
            info = from_name(name).storage_info
            assert from_name(name).name == name and info["alignment"] >= 1
            assert info["device"] == ("gpu" if "gpu" in name else "cpu")
            if info["device"] == "cpu":
                array = storage.zeros((3, 4, 5, 2), backend=name)
                assert info["is_optimal_layout"](array, axes)
                assert not info["is_optimal_layout"](array.T, axes)
                assert not info["is_optimal_layout"](array, axes[:3])
        for name in ("numpy", "gt:gpu"):
            print(storage.from_name(name)["layout_map"](axes))
        print([REGISTRY[name].languages["computation"] for name in ("numpy", "dace:cpu", "gt:gpu")])
        print("debug" in REGISTRY, list(REGISTRY.keys()) == REGISTRY.names)
    """)
    assert lines == ["(1, 2, 3, 0)", "(3, 2, 1, 0)", "['python', 'c++', 'cuda']", "True True"]


def test_dimensions_are_laid_out_by_position(python):
    lines = python("""
        import numpy as np
        from gt4py import storage
        from gt4py.storage.cartesian.utils import cpu_copy

        suits = storage.from_name("numpy")["is_optimal_layout"]
        for names in [("3", "J"), ("I", "J", "K", None), ("K", "I"), ("I", "5", "4")]:
            plain = np.ones((2, 3, 4, 5)[: len(names)])
            array = storage.from_array(plain, backend="numpy", dimensions=names)
            assert suits(array, names) and np.array_equal(cpu_copy(array), plain)
            assert not np.shares_memory(cpu_copy(array), array)
            print(suits(plain, names), array.strides)
        try:
            storage.zeros((2, 2), dimensions=("I", "j"))
        except ValueError as error:
            print(error.message)
    """)
    assert lines == [
        "False (8, 16)",
        "False (96, 32, 8, 192)",
        "True (24, 8)",
        "False (8, 64, 16)",
        "Invalid dimensions: ['I', 'j'] for a shape of 2 sizes",
    ]


def test_passes_are_imported_from_their_modules(python):
    lines = python("""
        from gt4py.cartesian.gtc.passes.oir_optimizations.caches import FillFlushToLocalKCaches
        from gt4py.cartesian.gtc.passes.oir_optimizations.inlining import MaskInlining
        from gt4py.cartesian.gtc.passes.oir_pipeline import DefaultPipeline

        others = [step for step in DefaultPipeline.all_steps() if step is not MaskInlining]
        print(DefaultPipeline(skip=others, add_steps=[FillFlushToLocalKCaches]))
        choices = [DefaultPipeline(skip=[MaskInlining]), DefaultPipeline(skip=(MaskInlining,))]
        print(len({*choices, DefaultPipeline()}))
    """)
    assert lines == ["DefaultPipeline(MaskInlining, FillFlushToLocalKCaches)", "2"]


def test_what_we_do_not_offer_says_so(python):
    lines = python("""
        for statement in [
            "import gt4py.next",
            "from gt4py import next",
            "from gt4py.eve.utils import anything",
            "from gt4py.cartesian.gtc import oir",
            "import gt4py.cartesian.stencil_builder",
        ]:
            try:
                exec(statement)
            except ImportError as error:
                print(error)
    """)
    missing = ["next", "next", "eve", "cartesian.gtc.oir", "cartesian.stencil_builder"]
    assert [line.partition(":")[0] for line in lines] == [
        f"stencilgen stands in for GT4Py here, and has no `gt4py.{name}`" for name in missing
    ]


def test_a_second_call_changes_nothing(python):
    lines = python("""
        import sys
        before = dict(sys.modules), list(sys.meta_path)
        stencilgen.replace_gt4py()
        print(before == (sys.modules, sys.meta_path))
    """)
    assert lines == ["True"]


def test_too_late_once_gt4py_is_imported(python):
    source = """
        import stencilgen, gt4py
        try:
            stencilgen.replace_gt4py()
        except ImportError as error:
            print(error)
        import gt4py.next
        print(gt4py.next.IS_OTHER)
    """
    assert python(source, start="") == [
        "GT4Py is already imported, so it cannot be replaced.",
        "Call `stencilgen.replace_gt4py()` before anything that imports gt4py.",
        "True",
    ]


def test_settings_are_read_when_the_cartesian_package_is_imported(python, tmp_path, monkeypatch):
    monkeypatch.delenv("STENCILGEN_CACHE")
    lines = python("""
        import os, sys
        import numpy as np
        import gt4py.storage

        print([name for name in sys.modules if name.startswith("gt4py.cartesian")])
        os.environ.update(GT4PY_LITERAL_FLOAT_PRECISION="32", GT_CACHE_ROOT="/data", GT_CACHE_DIR_NAME="name")
        from gt4py.cartesian import gtscript
        os.environ.update(GT4PY_LITERAL_FLOAT_PRECISION="64", GT_CACHE_ROOT="/too/late")

        @gtscript.stencil(backend="numpy")
        def tenth(out: gtscript.Field[np.float64]):
            with computation(PARALLEL), interval(...):
                out = 0.1

        tenth(out := np.zeros((1, 1, 1)))
        print(out.item() == float(np.float32(0.1)), gt4py.cartesian.definitions.LITERAL_FLOAT_PRECISION)
        print(gt4py.cartesian.config.cache_settings["root_path"], stencilgen.building.cache.cache_folder({}))
    """)
    assert lines == ["[]", "True 32", "/data /data/name"]


def test_the_cache_root_is_the_working_folder(python, tmp_path):
    lines = python("""
        from gt4py.cartesian.config import cache_settings
        print(cache_settings["root_path"], cache_settings["dir_name"])
    """)
    assert lines == [f"{tmp_path} .gt_cache"]
