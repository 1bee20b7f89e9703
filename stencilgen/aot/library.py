"""Links a bundle's kernels, with the tables and the code that check their calls, into one library."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from stencilgen.aot.kernels import GPU_HELPERS, BundleBuilder, embedded
from stencilgen.aot.manifest import HELPER, Entry, fault_symbol, free_symbol, library_file, wait_function
from stencilgen.aot.stencils import rules_header
from stencilgen.building.toolchain.devices import SUBSTITUTE_HEADERS
from stencilgen.building.toolchain.nvrtc import build_cubin
from stencilgen.compiler.codegen.tables import initialiser
from stencilgen.compiler.codegen.text import INCLUDE_FOLDER
from stencilgen.errors import BuildError
from stencilgen.ir.modes import Device
from stencilgen.runtime.cpu import replay
from stencilgen.runtime.plans import gpu_driver
from stencilgen.runtime.plans.cpu_driver import MACHINE_FLAGS, write_machine

_ANY_PROCESSOR = "-march=x86-64"
_NATIVE = Path(__file__).parent / "native"


def copy_headers(draft: Path) -> None:
    """Gives a new bundle's `src` all the headers that its sources include."""
    include = draft / "src" / "include"
    for source, target in (
        (INCLUDE_FOLDER, include),
        (SUBSTITUTE_HEADERS, include),
        (_NATIVE, include / "bundle"),
    ):
        for header in source.rglob("*.h"):  # not their permissions, which may be read-only
            (target / header.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(header, target / header.relative_to(source))
    (include / "bundle" / "rules.h").write_text(rules_header(), encoding="ascii")
    (draft / "lib").mkdir()


def build_plan_machine(builder: BundleBuilder) -> None:
    """Compiles what interprets plans. A GPU's has its own kernels in place of the CPU's driver."""
    folder, target = builder.draft / "src", builder.target
    source = write_machine(folder)
    if builder.device is Device.GPU:
        source.unlink()
        source = shutil.copyfile(_NATIVE / "interpreter.cpp", folder / "interpreter.cpp")
        build_cubin(gpu_driver.SOURCE.read_text(encoding="utf-8"), target, True, folder / f"{GPU_HELPERS}.cu")
        target = _ANY_PROCESSOR.removeprefix("-march=")
    builder.compile(source.name, [*builder.compiler.kernel_flags(True, target), *MACHINE_FLAGS])


def build_replay_helper(builder: BundleBuilder) -> None:
    """Builds the fast path of Python's calls, apart from the library, since it needs Python's symbols."""
    try:
        flags = replay.compile_flags()
    except BuildError:  # the bundle works without it
        return
    source = shutil.copyfile(replay.SOURCE, builder.draft / "src" / "replay.cpp")
    builder.compiler.build(source, source.with_suffix(".so"), [_ANY_PROCESSOR, *flags])
    source.with_suffix(".so").rename(builder.draft / HELPER)


def table_name(entry: Entry) -> str:
    return f"{entry.symbol}_table"


def _exported(head: str, body: str) -> str:
    return f"SG_EXPORTED int {head} {{\n  return guarded([=] {{ {body} }});\n}}"


def link_library(
    name: str,
    entries: Sequence[Entry],
    tables: Sequence[str],
    faulty: Sequence[Entry],
    features: Sequence[tuple[object, ...]],
    builder: BundleBuilder,
) -> None:
    """Writes library.cpp, and links it with the kernels. `faulty` has the stencils that have faults."""
    is_on_cpu = builder.device is Device.CPU
    headers = ["cpu", "traps", "stencil"] if is_on_cpu else ["gpu", "stencil"]
    if has_programs := not all(entry.backend for entry in entries):
        headers += [f"{builder.device.value.lower()}_plan", "program", "state"]
    includes = "\n".join(f'#include "bundle/{each}.h"' for each in headers)
    shield = "const WithoutTraps shield; " if is_on_cpu else ""
    parts = [
        f"// Written by `stencilgen compile`.\n{includes}",
        f"namespace {{\nconstexpr Processor processor = {initialiser((builder.target, features))};\n}}",
        f"namespace {{\nconst List<Fault> faults = {initialiser(list(builder.faults.items()))};\n}}",
        f"SG_EXPORTED const char* {name}_message() {{ return message; }}",
        f"SG_EXPORTED int sg_{name}_check() {{ return guarded([] {{}}); }}",
    ]
    visible = [f"{name}_message", f"sg_{name}_check", *(entry.symbol for entry in entries)]
    if not is_on_cpu:
        visible.append(wait := wait_function(name))
        parts.append(_exported(f"{wait}(void* stream)", "Device(stream).wait();"))
        for entry in faulty:
            visible.append(explain := fault_symbol(entry))
            parts.append(_exported(f"{explain}(int64_t number)", "fail_with_fault(number);"))
    if has_programs:
        visible.append(free := free_symbol(name))
        parts.append(_exported(f"{free}(void*, int64_t* words)", "if (*words) release((State*)*words);"))
    if has_programs and not is_on_cpu:
        parts.append(embedded(GPU_HELPERS, f"{GPU_HELPERS}.cubin"))
    for entry, table in zip(entries, tables, strict=True):
        call = f"{shield}call({table_name(entry)}, stream, words);"
        parts += [table, _exported(f"{entry.symbol}(void* stream, int64_t* words)", call)]
        if entry.create_symbol:
            visible.append(create := entry.create_symbol)
            parts.append(
                _exported(f"{create}(void*, int64_t* words)", f"create({table_name(entry)}, words);")
            )
    _link(Path(library_file(name)), parts, visible, builder)


def _link(library: Path, parts: Sequence[str], visible: Sequence[str], builder: BundleBuilder) -> None:
    """Compiles these parts as library.cpp, and links every object. Only `visible` is exported."""
    source = builder.draft / "src"
    (source / "library.cpp").write_text("\n\n".join(parts) + "\n", encoding="ascii")
    builder.compile("library.cpp", [_ANY_PROCESSOR, "-fwrapv"])
    (source / "exports.map").write_text(f"{{ global: {'; '.join(visible)}; local: *; }};\n", encoding="ascii")
    *objects, last = sorted(source.glob("*.o"), key=lambda path: path.name != "library.o")
    flags = [f"-Wl,-soname,{library.name},--version-script,exports.map", "-pthread", *builder.openmp]
    flags += [each.name for each in objects]
    if builder.device is Device.GPU:  # for opening the driver
        flags += ["-Wl,--push-state,--no-as-needed", "-ldl", "-Wl,--pop-state"]
    builder.compiler.build(last, source / library.name, flags)
    (source / library.name).rename(builder.draft / library)
    for built in (*objects, last, *source.glob("*.values")):
        built.unlink()
