"""From a Python function to a stencil object: what the decorator does. Nothing is compiled yet."""

import functools
import inspect
import time
from types import FunctionType
from typing import Any

from stencilgen.api import pickling
from stencilgen.api.stencil import StencilObject
from stencilgen.building.runners import runner_factory
from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler import pipeline
from stencilgen.compiler.frontend.prints import require_regions
from stencilgen.compiler.frontend.stencils import Parsed
from stencilgen.compiler.options import Options
from stencilgen.errors import GTScriptDefinitionError
from stencilgen.runtime.backends import Backend, Engine
from stencilgen.runtime.checks.interface import Interface
from stencilgen.version import __version__


def define(definition: Any, backend: Backend, options: Options) -> StencilObject:
    """Parses and checks a function, and returns the stencil that users call."""
    started = time.perf_counter()
    signature = signature_of(definition)
    parsed = pipeline.define(function_of(definition), signature, options)
    if backend.engine is Engine.COMPILED:
        require_regions(parsed.stencil, parsed.prints)
    stencil = _assemble(parsed, signature, backend, options, definition, definition.__doc__)
    options.add_time("parse_time", time.perf_counter() - started)
    return stencil


def _assemble(
    parsed: Parsed,
    signature: inspect.Signature,
    backend: Backend,
    options: Options,
    definition: Any,
    doc: str | None,
) -> StencilObject:
    interface = Interface(parsed.stencil, parsed.reduces)
    factory = runner_factory(interface, backend, options)
    fingerprint = pipeline.fingerprint(parsed.stencil, backend.name, options.module, options.strict)
    defined = DefinedStencil(signature, interface, backend, options, factory, fingerprint, parsed.prints)

    stencil = _own_class(defined, doc)(defined, definition, parsed.source, parsed.constants)
    stencil._reduced = functools.partial(_reduced, parsed, defined, doc)
    return stencil


def _reduced(parsed: Parsed, stencil: DefinedStencil, doc: str | None) -> Any:
    """Pickles a stencil as its IR, so that the other process needs neither its module nor its source."""
    return _restored, (__version__, pickling.dump_stencil(parsed, stencil, doc))


@functools.lru_cache(maxsize=256)
def _restored(version: str, data: bytes) -> StencilObject:
    """The stencil in a pickle. A worker that gets it with every task keeps its kernels and known calls."""
    parsed, signature, backend, options, doc = pickling.load_stencil(version, data)
    return _assemble(parsed, signature, backend, options, None, doc)


def _own_class(stencil: DefinedStencil, doc: str | None) -> type[StencilObject]:
    """A subclass for this one stencil, since callers key their timings by the name of its class."""
    backend = stencil.backend.name.replace(":", "_")
    name = f"{stencil.name}_{backend}_{stencil.fingerprint[:10]}".replace("\0", "")
    members = {"_gt_id_": stencil.fingerprint, "__doc__": doc, "__module__": stencil.options.module}
    return type(name, (StencilObject,), members)


def function_of(definition: Any) -> FunctionType:
    """The `def` behind a function, a method or a callable object."""
    is_callable_object = callable(definition) and not inspect.isroutine(definition)
    target = definition.__call__ if is_callable_object else definition
    function = inspect.unwrap(getattr(target, "__func__", target))
    if not isinstance(function, FunctionType):
        hint = "Pass a Python function."
        raise GTScriptDefinitionError(f"{definition!r} cannot define a stencil", hint=hint)
    return function


def signature_of(definition: Any) -> inspect.Signature:
    """The stencil's parameters, without a method's `self`."""
    function_of(definition)  # refuses what is no function, with a clearer message than `inspect` has
    return inspect.signature(definition)
