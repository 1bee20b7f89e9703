"""`stencilgen.compile`, read top to bottom."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

from stencilgen.aot import library, processors
from stencilgen.aot.c_header import write_header
from stencilgen.aot.exports import Export, ExportSource, Overrides, compiled_backend, opened, select
from stencilgen.aot.fortran import write_module
from stencilgen.aot.kernels import BundleBuilder
from stencilgen.aot.loading import replay_identity
from stencilgen.aot.manifest import (
    MANIFEST,
    WORDS_FORMAT,
    Entry,
    Manifest,
    checksum,
    read_manifest,
    write_manifest,
)
from stencilgen.aot.packaging import package_files
from stencilgen.aot.plans import ProgramBuild, ProgramExport
from stencilgen.aot.signatures import find_signatures, function_names
from stencilgen.aot.stencils import StencilBuild, StencilExport
from stencilgen.aot.text import ForeignNames
from stencilgen.aot.tuned import Tuned
from stencilgen.building.service import BuildService
from stencilgen.building.toolchain.compiler import require_compiler
from stencilgen.errors import ArgumentError, BuildError, shown
from stencilgen.ir.modes import Device
from stencilgen.version import __version__

_LONGEST_NAME = 31
_TAKEN = """
c m dl rt z gcc gomp omp mvec gfortran pthread cuda mpi math time string strings stdint stdio stdlib stddef
stdbool features limits float signal error fortran sg stencilgen iso_c_binding iso_fortran_env error_unit
shape any len trim lbound associated c_funloc
"""
"""Names that would hide a system's library or header, or what a bundle's Fortran module uses."""


def compile(
    source: ExportSource,
    out: str | os.PathLike[str],
    *,
    only: Sequence[str] | None = None,
    name: str | None = None,
    backend: str | None = None,
    externals: Mapping[str, Any] | None = None,
    origin: Any = None,
    domain: Any = None,
    layouts: Sequence[str] = (),
    ranks: Sequence[int] = (),
    target: str = "native",
    tuning: str | os.PathLike[str] | None = None,
    save_sdfg: bool = False,
    jobs: int | None = None,
    progress: Callable[[str], object] | None = None,
) -> None:
    """Builds the stencils and programs of a file, a module or a dict into the folder `out`.

    If that fails, `out` stays as it was. docs/ahead-of-time.md describes the options.
    """
    if processors.system() != processors.SYSTEM:
        raise BuildError(f"bundles are built only on {processors.SYSTEM}, and this is {processors.system()}")
    if wrong := [order for order in layouts if sorted(order) != ["I", "J", "K"]]:
        hint = 'Give orders of axes, as in ["KJI", "IJK"].'
        raise ArgumentError(f"{shown(wrong[0])} is no layout", hint=hint)
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise ArgumentError(f"`jobs` must be a positive integer, not {shown(jobs)}")
    if not isinstance(ranks, Sequence) or not all(type(count) is int and count > 0 for count in ranks):
        raise ArgumentError(f"`ranks` must be a list of positive integers, not {shown(ranks)}")
    folder, compiler = Path(out).resolve(), require_compiler()
    _check_replaceable(folder)
    with opened(source) as (module, namespace):
        name = _bundle_name(name, module or folder.name)
        chosen = select(namespace, only, is_module=module is not None)
        exports = Overrides(backend, externals or {}, origin, domain).apply(chosen)
        function_names(name, chosen)  # so that a clash is refused before the work
        device, rank_counts = _device(exports, backend), _rank_counts(exports, ranks)
        features = processors.needed_features(compiler, target) if device is Device.CPU else []
        target = target if device is Device.CPU else str(processors.gpu_architecture(target))
        tuned = Tuned(tuning, device, target)
        with _drafted(folder) as draft, contextlib.closing(BuildService(jobs)) as pool:
            builder = BundleBuilder(draft, compiler, device, target, tuned, save_sdfg, pool)
            report = progress or (lambda _: None)
            entries, tables, faulty = _build_parts(name, exports, layouts, rank_counts, builder, report)
            library.link_library(name, entries, tables, faulty, features, builder)
            _describe(name, entries, builder)


def _bundle_name(given: str | None, like: str) -> str:
    name = ForeignNames(_TAKEN.split()).fresh(like if given is None else given)[:_LONGEST_NAME]
    if given is not None and name != given:
        hint = f"It names a library, a header and a Fortran module. Try {name!r}."
        raise ArgumentError(f"{shown(given)} cannot be a bundle's name", hint=hint)
    return name


def _device(exports: Sequence[Export], backend: str | None) -> Device:
    devices = {each.backend.device for each in exports if isinstance(each, StencilExport)}
    if backend:
        devices.add(compiled_backend(backend).device)
    else:
        devices |= {
            each.exported.captured.program.device for each in exports if isinstance(each, ProgramExport)
        }
    if len(devices) > 1:
        hint = "Choose one backend for all, or build two bundles."
        raise ArgumentError(
            "some of the stencils and programs are for the CPU, and some for the GPU", hint=hint
        )
    return devices.pop() if devices else Device.CPU


def _rank_counts(exports: Sequence[Export], ranks: Sequence[int]) -> list[int]:
    programs = (each.exported.captured for each in exports if isinstance(each, ProgramExport))
    if ranks and not any(captured.distribution for captured in programs):
        raise ArgumentError("`ranks` is given, and there is no program on a grid")
    return sorted(set(ranks)) or [1]


def _build_parts(
    name: str,
    exports: Sequence[Export],
    layouts: Sequence[str],
    rank_counts: Sequence[int],
    builder: BundleBuilder,
    report: Callable[[str], object],
) -> tuple[list[Entry], list[str], list[Entry]]:
    library.copy_headers(builder.draft)
    builds = [
        ProgramBuild(each, rank_counts, builder)
        if isinstance(each, ProgramExport)
        else StencilBuild(each, layouts, builder)
        for each in exports
    ]
    builder.tuned.check_used()
    if any(isinstance(each, ProgramExport) for each in exports):
        builder.jobs[builder.pool.submit(library.build_plan_machine, builder)] = "the replay of plans"
    if builder.device is Device.CPU:
        builder.jobs[builder.pool.submit(library.build_replay_helper, builder)] = "Python's repeated calls"
    for done, job in enumerate(as_completed(builder.jobs), 1):
        job.result()
        report(f"[{done}/{len(builder.jobs)}] {builder.jobs[job]}")
    entries = [_with_symbols(name, build.entry, builder.device) for build in builds]
    pairs = list(zip(builds, entries, strict=True))
    faulty = [entry for build, entry in pairs if isinstance(build, StencilBuild) and build.has_faults]
    return entries, [build.table(library.table_name(entry)) for build, entry in pairs], faulty


def _with_symbols(bundle: str, entry: Entry, device: Device) -> Entry:
    """Names an entry in the library. The names change with the signature, so a stale caller does not link."""

    def symbol(signature: object) -> str:
        return f"sg_{bundle}_{hashlib.sha256(repr(signature).encode()).hexdigest()[:16]}"

    parameters = [(p.name, p.dtype, p.rank, p.axes, p.is_state, p.shape, p.strides) for p in entry.parameters]
    uses = [p.access > 1 for p in entry.parameters]
    signature = WORDS_FORMAT, device.value, entry.name, bool(entry.backend), parameters, uses, entry.results
    if not (entry.state or entry.changeable):
        return replace(entry, symbol=symbol(signature))
    settings = [(each.name, each.dtype) for each in entry.changeable]
    return replace(entry, symbol=symbol(signature), create_symbol=symbol((signature, settings, entry.halo)))


def _describe(name: str, entries: list[Entry], builder: BundleBuilder) -> None:
    draft, is_gpu, signatures = builder.draft, builder.device is Device.GPU, find_signatures(name, entries)
    texts = {
        f"include/{name}.h": write_header(name, signatures, is_gpu),
        f"include/{name}.f90": write_module(name, signatures, is_gpu),
    }
    for file, text in (texts | package_files(name)).items():
        (draft / file).parent.mkdir(parents=True, exist_ok=True)
        (draft / file).write_text(text, encoding="ascii")
    files = {file: checksum(draft / file) for file in _files(draft)}
    machine = processors.SYSTEM, builder.device.value, "sm_" * is_gpu + builder.target
    write_manifest(draft, Manifest(name, __version__, *machine, replay_identity(), tuple(entries), files))


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _check_replaceable(folder: Path) -> None:
    """Refuses a folder that has any file which `compile` did not write, since it would be deleted."""
    hint = "Choose another folder, or remove this one yourself."
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        known = {MANIFEST, *read_manifest(folder).files}
    except BuildError as problem:
        raise BuildError(f"{folder} is in the way: {problem.message}", hint=hint) from None
    if foreign := [file for file in _files(folder) if file not in known]:
        raise BuildError(f"{folder} has a file that is no part of its bundle: {foreign[0]}", hint=hint)


@contextlib.contextmanager
def _drafted(folder: Path) -> Iterator[Path]:
    """A new folder beside it, which takes its place if all goes well."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".building-", dir=folder.parent, ignore_cleanup_errors=True
        ) as work:
            draft, old = Path(work, "new"), Path(work, "old")
            draft.mkdir()
            yield draft
            _check_replaceable(folder)
            try:
                if folder.exists():
                    folder.rename(old)
                draft.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as problem:
        raise BuildError(f"cannot write the bundle to {folder}: {problem}") from problem
