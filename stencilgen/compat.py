"""Answers `import gt4py...` with stencilgen, so that code written for GT4Py runs unchanged."""

import itertools
import os
import sys
import types
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from stencilgen import errors, gtscript, info, storage
from stencilgen.backends import BACKENDS, Backend, find_backend
from stencilgen.lazy import LazyStencil
from stencilgen.stencil import FrozenStencil, StencilObject
from stencilgen.toolchain import cache

_PEER_VERSION = "1.2.6"
_PEER_PASSES = (
    "AdjacentLoopMerging",
    "HorizontalExecutionMerging",
    "IJCacheDetection",
    "KCacheDetection",
    "LocalTemporariesToScalars",
    "MaskInlining",
    "MaskStmtMerging",
    "NoFieldAccessPruning",
    "OnTheFlyMerging",
    "PruneKCacheFills",
    "PruneKCacheFlushes",
    "UnreachableStmtPruning",
    "WriteBeforeReadTemporariesToScalars",
)
_STEPS = [type(name, (), {}) for name in _PEER_PASSES]


def replace_gt4py() -> None:
    """Makes later imports of `gt4py.cartesian` and `gt4py.storage` in this process resolve to stencilgen."""
    if isinstance(getattr(sys.modules.get("gt4py"), "__loader__", None), _Finder):
        return
    if sys.modules.get("gt4py") is not None:
        raise ImportError(
            "GT4Py is already imported, so it cannot be replaced.\n"
            "Call `stencilgen.replace_gt4py()` before anything that imports gt4py."
        )
    # Callers build paths of their own from this, so it cannot stay None.
    cache.SETTINGS["root_path"] = cache.SETTINGS["root_path"] or str(cache.cache_folder({"dir_name": ""}))
    finder, contents = _Finder(), _contents()
    for name, members in sorted(contents.items()):  # a package sorts before its modules
        is_package = any(other.startswith(f"{name}.") for other in contents)
        module = module_from_spec(ModuleSpec(name, finder, is_package=is_package))  # type: ignore[arg-type]
        vars(module).update(members)
        sys.modules[name] = module
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    sys.meta_path.insert(0, finder)


class _Finder:
    """Every module that we offer is imported already, so Python asks only for the others."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("gt4py."):
            # `from gt4py import next` would hide the text of a ModuleNotFoundError.
            raise ImportError(
                f"stencilgen stands in for GT4Py here, and has no `{name}`: it offers GTScript and "
                "`storage`, but not gt4py.next, gt4py.eve, or GT4Py's own IRs and builders.",
                name=name,
            )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        """`replace_gt4py` fills the modules."""


@dataclass(frozen=True)
class _PeerBackend:
    name: str
    storage_info: dict[str, Any]


def _from_name(name: str) -> _PeerBackend:
    backend = find_backend(name)
    storage_info = {
        "device": backend.device.value,
        "alignment": max(backend.alignment // 8, 1),  # GT4Py counts elements, not bytes
        "layout_map": backend.layout,
        "is_optimal_layout": lambda array, dimensions: _has_layout(backend, array, dimensions),
    }
    return _PeerBackend(backend.name, storage_info)


def _has_layout(backend: Backend, array: Any, dimensions: Sequence[str]) -> bool:
    if len(array.strides) != len(dimensions):
        return False
    axes = sorted(zip(backend.layout(dimensions), array.strides, array.shape, strict=True))
    return all(a >= b for a, b in itertools.pairwise(stride for _, stride, size in axes if size > 1))


class OirPipeline:
    """Stands for a choice of GT4Py's passes. stencilgen has its own, so the choice has no effect."""


class DefaultPipeline(OirPipeline):
    def __init__(self, *, skip: Iterable[Any] | None = None, add_steps: Iterable[Any] | None = None) -> None:
        self.skip, self.add_steps = list(skip or ()), list(add_steps or ())

    @staticmethod
    def all_steps() -> list[type]:
        return list(_STEPS)


def _cxx_compiler_defaults(optimization_level: str) -> types.SimpleNamespace:
    return types.SimpleNamespace(open_mp_flag="-fopenmp", enable_openmp=True, cxx_compile_flags="")


def _gpu_configuration(optimization_level: str) -> types.SimpleNamespace:
    return types.SimpleNamespace(gpu_compile_flags=[], arch=None, host_compiler=None)


def _named(module: types.ModuleType, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


def _contents() -> dict[str, dict[str, Any]]:
    """Each module's members, by its path."""
    exceptions = _named(errors, *(name for name in vars(errors) if name.startswith("GT")))
    language = _named(gtscript, "__all__", *gtscript.__all__, "_FieldDescriptor", "types", "Sequence")
    cartesian: dict[str, dict[str, Any]] = {
        "backend": {"from_name": _from_name, "REGISTRY": types.SimpleNamespace(names=list(BACKENDS))},
        "config": {
            "cache_settings": cache.SETTINGS,
            "build_settings": {"extra_compile_args": {"cxx": [], "cuda": []}, "extra_link_args": []},
            "GT4PY_COMPILE_OPT_LEVEL": os.environ.get("GT4PY_COMPILE_OPT_LEVEL", "3"),
        },
        "definitions": exceptions
        | _named(info, "AccessKind", "Boundary", "DomainInfo", "FieldInfo", "ParameterInfo"),
        "frontend": {},
        "frontend.exceptions": exceptions,
        "frontend.gtscript_frontend": exceptions,
        "gtc": {},
        "gtc.passes": {},
        "gtc.passes.oir_pipeline": {"OirPipeline": OirPipeline, "DefaultPipeline": DefaultPipeline},
        "gtscript": language,
        "lazy_stencil": {"LazyStencil": LazyStencil},
        "stencil_object": {"StencilObject": StencilObject, "FrozenStencil": FrozenStencil},
        "utils": {},
        "utils.compiler": {
            "cxx_compiler_defaults": _cxx_compiler_defaults,
            "gpu_configuration": _gpu_configuration,
        },
    }
    return {
        "gt4py": {"__version__": f"{_PEER_VERSION}+stencilgen"},
        "gt4py.storage": _named(storage, "__all__", *storage.__all__),
        "gt4py.cartesian": {"StencilObject": StencilObject},
    } | {f"gt4py.cartesian.{name}": members for name, members in cartesian.items()}
