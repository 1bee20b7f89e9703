"""Decides whether a Python function can be captured, and prepares its syntax tree for that."""

import ast
import copy
import functools
import inspect
import itertools
import linecache
import sys
from dataclasses import dataclass, replace
from types import CodeType, FunctionType

from stencilgen.compiler.frontend.files import NoSource, code_objects, find_tree
from stencilgen.compiler.frontend.source import Source
from stencilgen.programs.capture.variables import Liveness, Outline, outline_of, parameters

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_INTROSPECTION = frozenset({"locals", "eval", "exec", "dir", "_getframe", "currentframe", "breakpoint"})
_LIBRARIES = sys.stdlib_module_names | {
    *("stencilgen", "numpy", "cupy", "cupyx", "scipy", "dace", "xarray", "pandas", "torch", "jax", "numba"),
    *("mpi4py", "matplotlib", "netCDF4", "h5py", "zarr", "tqdm", "rich", "loguru", "pytest", "_pytest"),
}


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """A function's tree. It ends in a `return`, and spells private names as the compiler does."""

    source: Source

    @property
    def names(self) -> set[str]:
        return self.outline.names

    @functools.cached_property
    def outline(self) -> Outline:
        return outline_of(self.source.tree)

    @functools.cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.source.tree)


def is_library_code(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    return module.partition(".")[0] in _LIBRARIES and not is_boundary_fill(function)


def is_boundary_fill(function: FunctionType) -> bool:
    """True for those of our functions, such as `boundaries`, that are captured as if the user wrote them."""
    ours = "stencilgen.boundaries", "stencilgen.bridges.captured", "stencilgen.programs.field_functions"
    return function.__globals__.get("__name__") in ours


def definition_of(function: FunctionType, may_yield: bool = False) -> FunctionSource | str:
    """The source of a function that can be captured, or else the reason why it cannot."""
    code = function.__code__
    if code.co_flags & _SUSPENDING & ~(inspect.CO_GENERATOR * may_yield):
        return "it is a generator or a coroutine"
    if code.co_filename not in linecache.cache:
        linecache.lazycache(code.co_filename, function.__globals__)
    return _definition(code, code.co_filename, code.co_qualname)


@functools.lru_cache(maxsize=4096)
def _definition(code: CodeType, file: str, qualified_name: str) -> FunctionSource | str:
    # Of the import hooks, only pytest's is known to keep a function's meaning.
    has_assertions = any("@pytest_ar" in inner.co_names for inner in code_objects(code))
    if isinstance(found := find_tree(code, is_rewritten=has_assertions), NoSource):
        return found.value
    lines, tree = found[0], as_function(found[1])
    has_private_names = False
    for node in ast.walk(tree):
        is_bare_vars = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "vars" and not node.args
        name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
        if is_bare_vars or (name in _INTROSPECTION and (isinstance(node, ast.Name) or "frame" in name)):
            return "it looks at its own variables"
        has_private_names |= is_private(name) or (isinstance(node, ast.arg) and is_private(node.arg))
    parts = qualified_name.split(".")
    classes = [part for part, inner in itertools.pairwise(parts) if "<locals>" not in (part, inner)]
    if has_private_names and classes and classes[-1].strip("_"):
        tree = copy.deepcopy(tree)
        _mangle(tree, "_" + classes[-1].lstrip("_"))
    return FunctionSource(Source(file, lines, tree))


def is_relay(function: FunctionType) -> bool:
    """Whether it is a generator that does only `yield from` its one parameter, as markers of loops do."""
    code = function.__code__
    if not code.co_flags & inspect.CO_GENERATOR or (code.co_argcount, code.co_nlocals) != (1, 1):
        return False
    if isinstance(definition := definition_of(function, may_yield=True), str):
        return False
    match [stmt for stmt in definition.source.tree.body if not is_docstring(stmt)]:
        case [ast.Expr(ast.YieldFrom(ast.Name(name))), ast.Return(None)]:
            return name == code.co_varnames[0]
    return False


@functools.lru_cache(maxsize=4096)
def returned_path(definition: FunctionSource) -> tuple[str, ...] | None:
    """The attributes in a function that is only `return self.a.b`, as most properties are."""
    tree, names = definition.source.tree, list[str]()
    first = next(stmt for stmt in tree.body if not is_docstring(stmt))
    node = first.value if isinstance(first, ast.Return) else None
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    is_of_self = isinstance(node, ast.Name) and [node.id] == parameters(tree.args)
    return tuple(names) if is_of_self and tree.args.args else None


def is_docstring(stmt: ast.stmt) -> bool:
    return isinstance(stmt, ast.Expr) and isinstance(stmt.value, ast.Constant)


@functools.lru_cache(maxsize=4096)
def inner_definition(outer: FunctionSource, node: ast.FunctionDef | ast.Lambda) -> FunctionSource:
    """The source of a function that is defined within another."""
    return FunctionSource(replace(outer.source, tree=as_function(node)))


def as_function(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    function = ast.copy_location(ast.parse("def function(): return").body[0], node)
    assert isinstance(function, ast.FunctionDef)
    function.args = node.args
    if isinstance(node, ast.Lambda):
        function.body = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        function.name, function.body = node.name, list(node.body)
        if not isinstance(node.body[-1], ast.Return):
            function.body.append(ast.copy_location(ast.Return(None), node.body[-1]))
    return function


def is_private(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _mangle(node: ast.AST, prefix: str) -> None:
    """Renames private names as Python does in a class, where `self.__size` means `self._Grid__size`."""

    def mangled(name: str) -> str:
        return prefix + name if is_private(name) else name

    for child in ast.iter_child_nodes(node):
        for field in ("id", "attr", "name", *["arg"] * isinstance(child, ast.arg)):
            if isinstance(name := getattr(child, field, None), str) and not isinstance(child, ast.alias):
                setattr(child, field, mangled(name))
        if isinstance(child, ast.Global | ast.Nonlocal):
            child.names = list(map(mangled, child.names))
        if not isinstance(child, ast.ClassDef):
            _mangle(child, prefix)
