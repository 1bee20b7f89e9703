"""What a pickle of a stencil or a program holds, so that a process without their files can run them."""

import enum
import inspect
import linecache
import pickle
from dataclasses import replace
from types import FunctionType
from typing import Any

from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler.frontend.files import adopted_sources
from stencilgen.compiler.frontend.stencils import Parsed
from stencilgen.compiler.frontend.words import FieldDescriptor
from stencilgen.compiler.options import Options
from stencilgen.errors import BuildError
from stencilgen.runtime.backends import Backend, find_backend
from stencilgen.version import __version__

SourceLines = list[list[str]]
"""The lines of each of some files."""


def dump_stencil(parsed: Parsed, stencil: DefinedStencil, doc: str | None) -> bytes:
    """A stencil's IR and options, without the user's objects, which the IR has no more need of."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        is_ours = isinstance(parameter.annotation, FieldDescriptor)
        annotation = parameter.annotation if is_ours else parameter.empty
        return parameter.replace(annotation=annotation, default=_number(parameter.default))

    signature = inspect.Signature(list(map(plain, stencil.signature.parameters.values())))
    constants = {name: _number(value) for name, value in parsed.constants.items()}
    own = stencil.options
    backend_opts = {"device_sync": own.device_sync, "ignore_np_errstate": own.ignore_np_errstate}
    options = replace(own, externals={}, dtypes={}, build_info=None, backend_opts=backend_opts)
    return pickle.dumps((replace(parsed, constants=constants), signature, stencil.backend.name, options, doc))


def load_stencil(version: str, data: bytes) -> tuple[Parsed, inspect.Signature, Backend, Options, str | None]:
    if version != __version__:
        message = f"this stencil was pickled by stencilgen {version}, and this process has {__version__}"
        raise BuildError(
            message, hint="Install the same release for all processes. To store one, use a bundle."
        )
    parsed, signature, backend, options, doc = pickle.loads(data)
    return parsed, signature, find_backend(backend), options, doc


def _number(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def sources_for(function: FunctionType) -> SourceLines:
    """The file of a function that may travel by value, and in a notebook those of the other cells."""
    functions = [function]
    for value in function.__globals__.copy().values() if function.__module__ == "__main__" else ():
        members = vars(value).values() if issubclass(type(value), type) else [value]
        functions += (
            each for each in members if type(each) is FunctionType and each.__module__ == "__main__"
        )
    files = {each.__code__.co_filename for each in functions}
    found = [linecache.getlines(file) for file in sorted(files)]
    return found if all(found) else [*filter(None, found), *adopted_sources()]  # it may have come by value
