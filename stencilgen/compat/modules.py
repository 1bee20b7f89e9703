"""What each of GT4Py's modules holds. Settings are read from the environment as their module is filled."""

import functools
import os
import types
from collections.abc import Callable
from typing import Any

from stencilgen import __externals__, __gtscript__, errors, gtscript, info
from stencilgen.api.lazy import LazyStencil
from stencilgen.api.stencil import FrozenStencil, StencilObject
from stencilgen.building import cache
from stencilgen.compat import backends, passes, storage
from stencilgen.compiler import options

_PEER_VERSION = "1.2.6"

Members = dict[str, Any]


def _named(module: types.ModuleType, *names: str) -> Members:
    return {name: getattr(module, name) for name in names}


def _exceptions() -> Members:
    return _named(errors, *(name for name in vars(errors) if name.startswith("GT")))


def _definitions() -> Members:
    options.DEFAULT_PRECISIONS.update(options.read_precisions())
    precisions = {f"LITERAL_{kind}_PRECISION": bits for kind, bits in options.DEFAULT_PRECISIONS.items()}
    descriptions = _named(info, "AccessKind", "Boundary", "DomainInfo", "FieldInfo", "ParameterInfo")
    return _exceptions() | descriptions | precisions


def _config() -> Members:
    # Frameworks keep files of their own under this root, so it must be GT4Py's.
    cache.SETTINGS["root_path"] = os.environ.get("GT_CACHE_ROOT") or os.getcwd()
    cache.SETTINGS["dir_name"] = os.environ.get("GT_CACHE_DIR_NAME") or ".gt_cache"
    return {
        "cache_settings": cache.SETTINGS,
        "build_settings": {"extra_compile_args": {"cxx": [], "cuda": []}, "extra_link_args": []},
        "GT4PY_COMPILE_OPT_LEVEL": os.environ.get("GT4PY_COMPILE_OPT_LEVEL", "3"),
    }


def _language() -> Members:
    starred = [name for name in gtscript.__all__ if name != "enum"]  # it would hide Python's `enum` module
    members = _named(gtscript, *gtscript.__all__, "atan2", "sign", "_FieldDescriptor", "types", "Sequence")
    return members | {"__all__": starred, "__externals__": __externals__, "__gtscript__": __gtscript__}


def _cxx_compiler_defaults(optimization_level: str) -> types.SimpleNamespace:
    return types.SimpleNamespace(open_mp_flag="-fopenmp", enable_openmp=True, cxx_compile_flags="")


def _gpu_configuration(optimization_level: str) -> types.SimpleNamespace:
    return types.SimpleNamespace(gpu_compile_flags=[], arch=None, host_compiler=None)


def _passes_of(module: str) -> Members:
    return passes.PASSES[module] | passes.PASSES_ON_REQUEST.get(module, {})


_CARTESIAN: dict[str, Callable[[], Members]] = {
    "backend": lambda: _named(backends, "from_name", "REGISTRY"),
    "config": _config,
    "definitions": _definitions,
    "frontend": dict,
    "frontend.exceptions": _exceptions,
    "frontend.gtscript_frontend": _exceptions,
    "gtc": dict,
    "gtc.passes": dict,
    "gtc.passes.oir_optimizations": dict,
    **{f"gtc.passes.oir_optimizations.{name}": functools.partial(_passes_of, name) for name in passes.PASSES},
    "gtc.passes.oir_pipeline": lambda: _named(passes, "OirPipeline", "DefaultPipeline"),
    "gtscript": _language,
    "lazy_stencil": lambda: {"LazyStencil": LazyStencil},
    "stencil_object": lambda: {"StencilObject": StencilObject, "FrozenStencil": FrozenStencil},
    "utils": dict,
    "utils.compiler": lambda: {
        "cxx_compiler_defaults": _cxx_compiler_defaults,
        "gpu_configuration": _gpu_configuration,
    },
}
MODULES: dict[str, Callable[[], Members]] = {
    "gt4py": lambda: {"__version__": f"{_PEER_VERSION}+stencilgen"},
    "gt4py.storage": lambda: storage.ALLOCATORS | {"from_name": backends.storage_info},
    "gt4py.storage.cartesian": dict,
    "gt4py.storage.cartesian.interface": lambda: storage.ALLOCATORS,
    "gt4py.storage.cartesian.layout_registry": lambda: {"from_name": backends.storage_info},
    "gt4py.storage.cartesian.utils": lambda: {"cpu_copy": storage.cpu_copy},
    "gt4py.cartesian": lambda: {"StencilObject": StencilObject},
    **{f"gt4py.cartesian.{name}": members for name, members in _CARTESIAN.items()},
}
"""What gives each module's members, by its path."""
