"""A bundle's stencils and programs, as Python objects. They turn arguments into the library's words."""

import ctypes
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from stencilgen.aot.manifest import (
    HAS_DOMAIN,
    HAS_SETTINGS_WORD,
    Entry,
    Manifest,
    Parameter,
    Status,
    fault_symbol,
    wait_function,
)
from stencilgen.aot.settings import check_settings, setting_value
from stencilgen.api.stencil import FrozenStencil, StencilObject
from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler.analysis.buffer_overlap import share_memory
from stencilgen.compiler.options import Options
from stencilgen.errors import (
    ArgumentError,
    ArgumentTypeError,
    BuildError,
    CaptureError,
    CheckError,
    DeviceError,
)
from stencilgen.info import AccessKind
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field, Scalar, Stencil
from stencilgen.ir.types import DType
from stencilgen.programs.running.signals import Deferral
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.foreign import as_array, unwrap
from stencilgen.runtime.arrays.memory import address, is_aligned, is_plain_array
from stencilgen.runtime.backends import find_backend
from stencilgen.runtime.checks import unspecified
from stencilgen.runtime.checks.arguments import CheckedCall, check_dtype, check_scalar
from stencilgen.runtime.checks.interface import Demands, Interface
from stencilgen.runtime.checks.known_calls import Launcher
from stencilgen.runtime.checks.overlap import overlaps_itself
from stencilgen.runtime.checks.refusals import Refusal
from stencilgen.runtime.cpu.native_launch import NativeLaunch
from stencilgen.runtime.faults import Explain, Mailbox
from stencilgen.runtime.runners.cpu import ReplayingRunner
from stencilgen.runtime.runners.gpu import DeviceRunner
from stencilgen.runtime.words import as_word, from_word
from stencilgen.version import __version__

_ERRORS: dict[int, type[Exception]] = {
    Status.BAD_ARGUMENT: ArgumentError,
    Status.OUT_OF_MEMORY: MemoryError,
    Status.WRONG_PROCESSOR: BuildError,
    Status.DEVICE_FAILED: DeviceError,
    Status.STOPPED: CaptureError,
    Status.CHECK_FAILED: CheckError,
}
_FARTHEST = 2**62
_PYTHON_TYPES = (DType.BOOL, DType.INT64, DType.FLOAT64)


class Library:
    """A bundle's loaded library, whose statuses it turns into exceptions."""

    def __init__(self, handle: ctypes.CDLL, manifest: Manifest, helper: ctypes.PyDLL | None) -> None:
        self.helper, self._handle, self._message = helper, handle, handle[f"{manifest.name}_message"]
        self._errors = _ERRORS | ({Status.OUT_OF_MEMORY: DeviceError} if manifest.device == "gpu" else {})
        self.is_of_this_release = manifest.version == __version__
        self._message.restype = ctypes.c_char_p
        self.device = Device(manifest.device)
        self._wait = getattr(handle, wait_function(manifest.name), None)

    def run(self, function: Any, words: Any) -> int:
        """Calls a program, and returns its status. On a GPU it uses CuPy's stream, and waits."""
        if self._wait is None:
            return int(function(None, words))
        stream = ctypes.c_void_p(cuda.cupy().cuda.get_current_stream().ptr)
        status = function(stream, words)
        return int(self._wait(stream) or status if status in (Status.OK, Status.STOPPED) else status)

    def function(self, entry: Entry) -> Any:
        function = self._handle[entry.symbol]
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
        return function

    def explainer(self, entry: Entry) -> Explain | None:
        """Gives the error for a number in a GPU's mailbox. None for a stencil that reports no faults."""
        if (function := getattr(self._handle, fault_symbol(entry), None)) is None:
            return None

        def explain(number: int) -> CheckError:
            function(ctypes.c_int64(number))
            return CheckError(self._last_message())

        return explain

    def check(self, status: int) -> None:
        if status:
            raise self._errors[status](self._last_message())

    def _last_message(self) -> str:
        return str(self._message().decode(errors="replace"))


def _array_words(array: Any, origin: Sequence[int] = ()) -> list[int]:
    """An array's words. An origin that no word can hold is cut to one that is still refused."""
    starts = (max(-_FARTHEST, min(n, _FARTHEST)) for n in origin)
    return [address(array), *array.shape, *array.strides, *starts]


def _signature(parameters: Sequence[Parameter], leading: Sequence[str] = ()) -> inspect.Signature:
    positional, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    declared = [inspect.Parameter(name, positional) for name in leading]
    for each in parameters:
        default = inspect.Parameter.empty if each.default is None else json.loads(each.default)
        if isinstance(default, int | float) and each.rank is None and each.type not in _PYTHON_TYPES:
            default = each.type.numpy.type(default)
        kind = positional if each.is_positional else keyword
        declared.append(inspect.Parameter(each.name, kind, default=default))
    return inspect.Signature(declared)


class _NativeStencil:
    """The calls of one stencil. Python checks their types, and the library all that it would for C."""

    def __init__(self, entry: Entry, library: Library) -> None:
        self.entry, self.library, self.function = entry, library, library.function(entry)
        self.places = entry.first_words()

    def launch(
        self, interface: Interface, call: CheckedCall, stream: Callable[[], int], mailbox: int = 0
    ) -> NativeLaunch:
        words = [HAS_DOMAIN | mailbox, *call.domain]
        for parameter in self.entry.parameters:
            located = call.fields.get(parameter.name)
            words += _array_words(located.array, located.origin) if located else [0] * parameter.words
        return NativeLaunch(interface, self.function, stream, words, self.places, self.library.check, self)


class _BundledCpuRunner(ReplayingRunner):
    needs_alignment = True

    def __init__(self, interface: Interface, stencil: _NativeStencil) -> None:
        super().__init__(interface)
        self._stencil, self._helper = stencil, lambda: stencil.library.helper

    def _bind(self, call: CheckedCall) -> tuple[Launcher, frozenset[tuple[str, str]]]:
        return self._stencil.launch(self.interface, call, stream=lambda: 0), frozenset()

    def prepare(self, call: CheckedCall) -> Launcher:
        outputs = {name: call.fields[name].array for name in sorted(self.interface.outputs)}
        for name, array in outputs.items():
            if is_aligned(array):  # else the library sees only a copy, and cannot check this
                continue
            if overlaps_itself(array):
                raise Refusal.SELF_OVERLAP.error(name)
            for other in outputs.keys() - {name}:
                if share_memory(array, outputs[other]):
                    raise Refusal.SHARED_OUTPUTS.error(other, name)
        return super().prepare(call)


class _BundledGpuRunner(DeviceRunner):
    def __init__(self, interface: Interface, stencil: _NativeStencil) -> None:
        super().__init__(interface)
        self._stencil, self._waits = stencil, stencil.entry.device_sync

    def _bind(self, call: CheckedCall) -> tuple[Launcher, frozenset[tuple[str, str]]]:
        stencil, waits, current = self._stencil, self._waits, cuda.cupy().cuda.get_current_stream
        if (explain := stencil.library.explainer(stencil.entry)) is None:
            return stencil.launch(self.interface, call, lambda: current().ptr), frozenset()
        mailbox = Mailbox(explain)
        launch = stencil.launch(self.interface, call, lambda: current().ptr, mailbox.address)

        def launch_and_check(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[Any]) -> None:
            launch(arrays, addresses, scalars)
            mailbox.check_after(current(), waits)

        return launch_and_check, frozenset()


class _WithoutSource:
    def to_sdfg(self, *_: Any, **__: Any) -> NoReturn:
        hint = "`stencilgen compile --save-sdfg` saves the graphs."
        raise ArgumentError("a stencil from a bundle has no source, and so no graph", hint=hint)

    _frozen_for_dace = to_sdfg

    def tune(self, /, *_: Any, **__: Any) -> NoReturn:
        hint = "Tune it, and then build the bundle."
        raise ArgumentError("a stencil from a bundle cannot be tuned", hint=hint)


class BundledStencil(_WithoutSource, StencilObject):
    """A stencil whose calls a bundle's library runs. Its IR has only the parameters."""

    def __init__(self, entry: Entry, library: Library) -> None:
        self._gt_id_, self._native = entry.symbol, _NativeStencil(entry, library)
        interface, backend = _interface_of(entry), find_backend(entry.backend)
        backend_opts = {"device_sync": entry.device_sync}
        options = Options(entry.name, "bundle", strict=entry.strict, backend_opts=backend_opts)
        kind, native = _BundledGpuRunner if backend.device is Device.GPU else _BundledCpuRunner, self._native
        parts = _signature(entry.parameters), interface, backend, options
        defined = DefinedStencil(*parts, lambda _: kind(interface, native), entry.symbol, has_source=False)
        super().__init__(defined, None, "", {})

    def freeze(self, *, origin: Mapping[str, Any], domain: Any) -> FrozenStencil:
        return _LoadedFrozenStencil(self, origin, domain)


def _interface_of(entry: Entry) -> Interface:
    """The table of a stencil's checks, as far as the manifest has it. The library has the rest."""
    parameters = tuple(
        Scalar(p.name, p.type)
        if p.rank is None
        else Field(p.name, p.type, tuple(map("IJK".index, p.axes)), p.data_dims)
        for p in entry.parameters
    )
    access = {p.name: AccessKind(p.access) for p in entry.parameters if p.access}
    demands = Demands(access, {p.name: p.boundary for p in entry.parameters}, entry.min_levels)
    return Interface(Stencil(entry.name, parameters, (), ()), demands=demands)


class _LoadedFrozenStencil(_WithoutSource, FrozenStencil):
    pass


def bundled_stencil(entry: Entry, library: Library) -> StencilObject | FrozenStencil:
    """The object for a stencil's entry. It gets a class of its own, as any stencil does."""
    kind = type(f"{entry.name}_{entry.symbol[-10:]}", (BundledStencil,), {"__doc__": entry.doc or None})
    stencil: BundledStencil = kind(entry, library)
    if entry.domain is None:
        return stencil
    origin = {p.name: p.origin + (0,) * len(p.data_dims) for p in entry.parameters if p.rank and p.access}
    return stencil.freeze(origin=origin, domain=entry.domain)


class BundledProgram:
    """A bundle's program. If it has `state`, its first argument is an object with those attributes."""

    def __init__(self, entry: Entry, library: Library) -> None:
        self._entry, self._library, self._function = entry, library, library.function(entry)
        self.__doc__, self.state = entry.doc or None, tuple(member.name for member in entry.state)
        self.__signature__ = _signature(entry.parameters[len(self.state) :], ["state"] * bool(self.state))

    def __repr__(self) -> str:
        return f"<program {self._entry.name}{self.__signature__} from a bundle>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._entry.ranks:
            hint = "Call it from C or Fortran, or run its source."
            raise ArgumentError(f"`{self._entry.name}` is on a grid, and Python cannot call it", hint=hint)
        if not self.state:
            return self._call(args, kwargs)
        with Deferral():  # until the state's numbers have caught up with its arrays
            return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        entry, places = self._entry, self._entry.places()
        state, values = self._bind(args, kwargs)
        if self.state:
            check_settings(entry, state, self._library.is_of_this_release)
        pairs = list(zip(entry.parameters, values, strict=True))
        device = self._library.device
        given = [word for parameter, value in pairs for word in _program_words(parameter, value, device)]
        if unspecified.records:
            inputs = {p.name: v for p, v in pairs if p.access == AccessKind.READ and is_plain_array(v)}
            unspecified.claim_whole(entry.name, inputs)
        words = (ctypes.c_int64 * entry.words)(0, 0, 0, 0, *given)
        words[HAS_SETTINGS_WORD] = bool(self.state)
        for place, setting in enumerate(entry.changeable if self.state else (), entry.first_setting):
            (words[place],) = _program_words(setting.parameter, setting_value(setting, state), device)
        status = self._library.run(self._function, words)
        outputs = words[places[-1] : entry.first_setting]
        if status in (Status.OK, Status.STOPPED):
            for member, word in zip(entry.state, outputs, strict=False):
                value = values[places.index(word)] if member.rank else _number(word, member.type)
                if value is not getattr(state, member.name):
                    setattr(state, member.name, value)
        self._library.check(status)
        kinds = (DType[name.upper()] for name in entry.results)
        results = tuple(map(_number, outputs[len(self.state) :], kinds))
        return results if entry.returns_tuple else results[0] if results else None

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The state, and the value of each parameter."""
        try:
            bound = self.__signature__.bind(*args, **kwargs)
            bound.apply_defaults()
            given, parameters = bound.arguments, self._entry.parameters
            state = given.get("state")
            return state, [getattr(state, p.name) if p.is_state else given[p.name] for p in parameters]
        except (TypeError, AttributeError) as problem:
            hint = f"Its state has the attributes {', '.join(self.state)}." if self.state else ""
            raise ArgumentTypeError(f"{self._entry.name}{self.__signature__}: {problem}", hint=hint) from None


def _program_words(parameter: Parameter, value: Any, device: Device) -> list[int]:
    name, dtype = parameter.name, parameter.type
    if parameter.rank is None:
        return [as_word(check_scalar(Scalar(name, dtype), value, validate=True), dtype)]
    if value is None:
        return [0] * parameter.words
    array = as_array(name, value, device)
    check_dtype(name, array.dtype, dtype)
    if array.ndim != parameter.rank:
        raise ArgumentError(f"Field '{name}' has shape {array.shape}, and must have {parameter.shape}")
    is_read_only = cuda.is_read_only(unwrap(value)) if device is Device.GPU else not array.flags.writeable
    if parameter.access & AccessKind.WRITE and is_read_only:
        raise Refusal.READ_ONLY.error(name, "program")
    return _array_words(array)


def _number(word: int, dtype: DType) -> Any:
    value: np.generic = from_word(word, dtype)
    return value.item() if dtype in _PYTHON_TYPES else value
