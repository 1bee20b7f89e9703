"""Finds the stencils and programs that a bundle is to hold, and applies the options to them."""

import contextlib
import functools
import importlib
import os
import sys
import traceback
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from stencilgen import gtscript
from stencilgen.aot.loaded import BundledStencil
from stencilgen.aot.plans import ProgramExport
from stencilgen.aot.stencils import StencilExport
from stencilgen.api.definition import define
from stencilgen.api.lazy import LazyStencil
from stencilgen.api.program import Program
from stencilgen.api.stencil import DerivedStencil, FrozenStencil, StencilObject
from stencilgen.errors import ArgumentError, ArgumentTypeError, BuildError, GTError, shown
from stencilgen.ir.span import Span
from stencilgen.runtime.backends import BACKENDS, Backend, Engine, find_backend
from stencilgen.runtime.checks.arguments import full_origin, origins_by_name

ExportSource = str | os.PathLike[str] | ModuleType | Mapping[str, Any]
Export = StencilExport | ProgramExport


@contextlib.contextmanager
def opened(source: ExportSource) -> Iterator[tuple[str | None, Mapping[str, Any]]]:
    """Runs a source, for its module's name and variables. Meanwhile its neighbours can be imported."""
    if isinstance(source, Mapping):
        yield None, source
        return
    if isinstance(source, ModuleType):
        yield source.__name__.rpartition(".")[2], vars(source)
        return
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(f"{shown(source)} is no file, module or dict")
    path = Path(source)
    is_file = not all(part.isidentifier() for part in str(source).split(".")) or path.suffix == ".py"
    sys.path.insert(0, folder := str(path.absolute().parent if is_file else Path.cwd()))
    try:
        with _reported(str(source)):
            module = _run_file(path.absolute()) if is_file else importlib.import_module(str(source))
        yield path.stem if is_file else module.__name__.rpartition(".")[2], vars(module)
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def _run_file(path: Path) -> ModuleType:
    """Runs a file from its source, since a `.pyc` would miss an edit made in the same second."""
    module = ModuleType(f"_stencilgen_source_{path.stem}".replace(".", "_"))
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _reported(source: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as problem:
        if isinstance(problem, GTError) and problem.span:
            raise
        frames = traceback.extract_tb(problem.__traceback__)
        lines = [(frame.filename, frame.lineno) for frame in frames if frame.name == "<module>"]
        lines += [(problem.filename or source, problem.lineno)] if isinstance(problem, SyntaxError) else []
        span = Span(lines[-1][0], lines[-1][1] or 1, 0, 1000) if lines else None
        raise BuildError(f"cannot import {source}: {type(problem).__name__}: {problem}", span) from problem


def select(namespace: Mapping[str, Any], only: Sequence[str] | None, is_module: bool) -> dict[str, Any]:
    """What to export, by name. `only` has paths such as `model.advect`, each perhaps after `name=`."""
    if not only:
        examples = [id(each.func) for each in namespace.values() if isinstance(each, functools.partial)]
        return {
            name: value
            for name, value in namespace.items()
            if not is_module
            or (not name.startswith("_") and _is_compiled(value) and id(value) not in examples)
        }
    chosen = {}
    for text in [only] if isinstance(only, str) else only:
        name, _, path = unicodedata.normalize("NFKC", text).rpartition("=")
        first, *rest = path.split(".")
        if (name := name or path.rpartition(".")[2]) in chosen:
            raise ArgumentError(f"`{name}` is chosen twice", hint="Rename one, as in `other_name=path`.")
        try:
            chosen[name] = functools.reduce(getattr, rest, namespace[first])
        except (KeyError, AttributeError):
            known = ", ".join(name for name, value in namespace.items() if _is_compiled(value))
            hint = f"There are: {known or 'none'}."
            raise ArgumentError(f"there is no `{path}` to compile", hint=hint) from None
    return chosen


def _is_compiled(value: Any) -> bool:
    if isinstance(value, functools.partial):
        return isinstance(value.func, Program)
    return isinstance(value, StencilObject | FrozenStencil | LazyStencil | Program)


@dataclass(frozen=True)
class Overrides:
    """The options of `compile` that replace what the stencils were defined with."""

    backend: str | None
    externals: Mapping[str, Any]
    origin: Any
    domain: Any

    def apply(self, chosen: Mapping[str, Any]) -> list[Export]:
        """The exports, with these options. One that would have no effect is refused, as a likely slip."""
        if not chosen:
            raise ArgumentError("there is no stencil and no program to compile")
        if self.origin is not None and self.domain is None:
            raise ArgumentError("an origin is given without a domain", hint="Freezing needs both.")
        exports = [self._export(name, value) for name, value in chosen.items()]
        stencils = [each for each in exports if isinstance(each, StencilExport)]
        if self.externals and len(stencils) < len(exports):
            hint = "Set them where the stencils are defined, or leave the programs out."
            raise ArgumentError("externals cannot be given to the stencils that a program calls", hint=hint)
        used = {name for each in stencils for name in each.stencil.constants}
        if unused := sorted(self.externals.keys() - used):
            raise ArgumentError(f"no stencil uses the external `{unused[0]}`")
        if self.domain is not None and not stencils:
            hint = "A program has the sizes of its example."
            raise ArgumentError("there is no stencil to freeze", hint=hint)
        fields = {"_all_", *(name for each in stencils for name in each.stencil.field_info)}
        if isinstance(self.origin, Mapping) and (unknown := sorted(self.origin.keys() - fields)):
            raise ArgumentError(f"an origin is given for `{unknown[0]}`, and no stencil has that field")
        return exports

    def _export(self, name: str, value: Any) -> Export:
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            hint = "Use an identifier, with no `_` first."
            raise ArgumentError(f"{shown(name)} cannot name a stencil", hint=hint)
        if isinstance(value, Program):
            return ProgramExport(name, value, (), {})
        if isinstance(value, functools.partial) and isinstance(value.func, Program):
            return ProgramExport(name, value.func, value.args, value.keywords)
        frozen = value if isinstance(value, FrozenStencil) else None
        stencil = self._stencil(name, frozen.stencil_object if frozen else value)
        if self.domain is not None:
            frozen = stencil.freeze(origin=self._origins(stencil), domain=self.domain)
            if isinstance(value, FrozenStencil) and value._placement != frozen._placement:
                raise ArgumentError(f"`{name}` is frozen already, on another origin or domain")
        elif frozen:  # with other externals, it may be another stencil
            frozen = stencil.freeze(origin=frozen.origin, domain=frozen.domain)
        placement = frozen._placement if frozen else None
        return StencilExport(name, stencil, self._backend(stencil), placement)

    def _stencil(self, name: str, value: Any) -> StencilObject:
        if isinstance(value, FunctionType):
            return gtscript.stencil(self.backend, value, externals=self.externals)
        if isinstance(value, LazyStencil) and self.externals and "implementation" not in vars(value):
            return self._with_externals(value.builder.definition, value.backend, value.builder.options)
        stencil = value.implementation if isinstance(value, LazyStencil) else value
        if not isinstance(stencil, StencilObject) or isinstance(stencil, BundledStencil):
            hint = "Give a stencil with its source, the function for one, or a program."
            raise ArgumentTypeError(f"`{name}` is {shown(value)}, which cannot be compiled", hint=hint)
        if not self.externals.keys() & stencil.constants.keys():
            return stencil
        if isinstance(stencil, DerivedStencil):
            hint = "Define the stencil with them, and take the derivative of that."
            raise ArgumentError(f"`{name}` is a derivative, which cannot be given other externals", hint=hint)
        options = stencil._defined.options
        parts = stencil.definition_func, stencil._defined.backend, options
        again = self._with_externals(*parts)
        are_externals = self.externals.keys() & stencil.constants.keys() <= options.externals.keys()
        if define(*parts)._gt_id_ != stencil._gt_id_ or not are_externals:
            raise ArgumentError(
                f"`{name}` cannot be defined again with these externals",
                stencil._defined.interface.stencil.span,
                "A variable that it reads has changed since, or one of these names is not an external.",
            )
        return again

    def _with_externals(self, definition: Any, backend: Backend, options: Any) -> StencilObject:
        externals = {**options.externals, **self.externals}
        return define(definition, backend, replace(options, externals=externals))

    def _origins(self, stencil: StencilObject) -> dict[str, tuple[int, ...]]:
        given = origins_by_name(stencil._defined.interface, self.origin)
        return {
            name: full_origin(field, given.get(name) or (0,) * len(field.axes))
            for name, field in stencil._defined.interface.fields.items()
        }

    def _backend(self, stencil: StencilObject) -> Backend:
        if self.backend is not None:
            return compiled_backend(self.backend)
        own = stencil._defined.backend
        return own if own.engine is Engine.COMPILED else BACKENDS["dace:cpu"]


def compiled_backend(name: str) -> Backend:
    if (backend := find_backend(name)).engine is not Engine.COMPILED:
        raise ArgumentError(f"the backend {name} compiles nothing", hint='Use "dace:cpu" or "dace:gpu".')
    return backend
