"""The compiled forms of one stencil: found in memory, found in the cache, or built."""

import functools
import itertools
import math
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stencilgen.building import cache, records
from stencilgen.building.graphs import Placement
from stencilgen.building.guesses import Guess, may_guess
from stencilgen.building.helpers import load_threads, start_call_helpers
from stencilgen.building.record_keys import stencil_key
from stencilgen.building.records import RecordKey
from stencilgen.building.requests import KernelRequest, StencilSource, timed
from stencilgen.building.service import Pending, build_service
from stencilgen.building.toolchain.devices import CpuToolchain, Toolchain, native_toolchain
from stencilgen.compiler import pipeline
from stencilgen.compiler.options import Options
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.gpu import size_class
from stencilgen.compiler.schedule.layout import Layout, dense_layout
from stencilgen.compiler.schedule.lowered import USUAL_DOMAIN, Lowered, Target
from stencilgen.errors import BuildError
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain, K
from stencilgen.ir.program import Routine
from stencilgen.ir.sizes import OPEN_DOMAIN
from stencilgen.runtime import cuda
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.cpu import threads
from stencilgen.runtime.machines import find_machine


class _Miss(NamedTuple):
    """A call whose kernel the cache lacks. The calls of other stencils will probably be like it."""

    is_frozen: bool
    layout: Layout
    domain: Domain
    toolchain: Toolchain

    def tells_more_than(self, earlier: "_Miss") -> bool:
        """Whether guesses should be made anew. A model's usual domain is its largest."""
        is_alike = (self.layout.order, self.layout.is_huge) == (earlier.layout.order, earlier.layout.is_huge)
        return not is_alike or math.prod(self.domain) > math.prod(earlier.domain)


_uncalled: "weakref.WeakValueDictionary[int, Variants]" = weakref.WeakValueDictionary()
"""The stencils that have a form which no call has used, by their numbers, in the order of definition."""
_numbers = itertools.count()


class Variants:
    """A stencil's kernels on one kind of device. There is one for each target, layout and placement."""

    def __init__(self, interface: Interface, options: Options, device: Device) -> None:
        self.stencil, self.options, self.device = interface.stencil, options, device
        self.latest: dict[str, tuple[Layout, Domain]] = {}
        """What code was last looked up for, by the `repr` of the placement."""
        self._interface = interface
        # A CPU's is settled now, so that a later change of PATH or CXX cannot take the compiler away.
        self._cpu_toolchain = native_toolchain(device) if device is Device.CPU else None
        self._loaded: dict[object, Any] = {}
        self._lowered: dict[Target, Lowered] = {}
        self._number = next(_numbers)
        self._expected: dict[str, Placement | None] = {}
        self._guesses: dict[str, tuple[_Miss, Guess]] = {}

    def expect(self, placement: Placement | None) -> None:
        """Notes that a call will probably come, so that its kernel may be built ahead of it."""
        if self.options.rebuild or self.options.raise_if_not_cached:
            return
        if placement:
            self._expected.pop(repr(None), None)  # a stencil that gets frozen is seldom called as it is
            if self.device is Device.GPU or not all(placement.domain):
                return  # a frozen GPU kernel has all the strides built in, which only a call shows
        self._expected[repr(placement)] = placement
        _uncalled[self._number] = self

    @property
    def records(self) -> Path:
        return records.folder_of(self.options.cache_settings)

    def record_key(self, layout: Layout, domain: Domain) -> RecordKey:
        return stencil_key(self._routine, layout.order, domain, self.device)

    def tuned(self, layout: Layout, domain: Domain) -> Choices | None:
        """The choices in the tuning record for such calls, if there is one."""
        return records.find(self.records, lambda: self.record_key(layout, domain), Choices)

    def target(
        self, placement: Placement | None, layout: Layout, domain: Domain, chosen: Choices | None
    ) -> Target:
        """What the stencil is lowered for, in such a call."""
        return self._fitted(self._usual_target(placement, layout, domain, chosen), domain)

    def lower(self, target: Target) -> Lowered:
        if target not in self._lowered:
            with timed("module_time", self.options.add_time):
                self._lowered[target] = pipeline.lower(self.stencil, target)
        return self._lowered[target]

    def find(
        self,
        placement: Placement | None,
        chosen: Choices | None,
        is_dry: bool,
        layout: Layout,
        domain: Domain,
    ) -> Any:
        """The loaded kernel for a call. Without `chosen`, it has the tuned schedule if there is one."""
        self.latest[repr(placement)] = layout, domain
        self._expected.pop(repr(placement), None)
        if not self._expected:
            _uncalled.pop(self._number, None)
        chosen = chosen or self.tuned(layout, domain)
        usual = replace(self._usual_target(placement, layout, domain, chosen), is_dry=is_dry)
        found = self._stored(self._request(usual, layout, placement))
        if found and found.valid_domains.holds(domain):  # so a warm start need not lower, as `_fitted` may
            return found
        request = self._request(self._fitted(usual, domain), layout, placement)
        if found := self._stored(request):
            return found
        self._check_may_build()
        if isinstance(request.toolchain, CpuToolchain):
            start_call_helpers(request.toolchain.compiler, request.folder)
        guesses = _guesses_after(_Miss(placement is not None, layout, domain, request.toolchain))
        return self._keep(request, build_service().fetch(request, self.options.add_time, guesses))

    def start(self, target: Target, layout: Layout, placement: Placement | None) -> Pending[Any]:
        """Builds a kernel in the background. Once the result has been taken, `find` has it at hand."""
        request = self._request(target, layout, placement)
        if found := self._stored(request):
            return Pending(lambda: found)
        self._check_may_build()
        building = build_service().start([request], self.options.add_time)
        return building.then(lambda kernels: self._keep(request, kernels[0]))

    def guesses(self, miss: _Miss) -> list[Guess]:
        """The kernels that its expected calls need, if they are like the one that missed."""
        if self.device is not miss.toolchain.device:
            return []
        guesses = []
        for key, placement in self._expected.copy().items():
            if (placement is not None) == miss.is_frozen:
                if key not in self._guesses or miss.tells_more_than(self._guesses[key][0]):
                    self._guesses[key] = miss, self._guess(placement, miss)
                guesses.append(self._guesses[key][1])
        return [guess for guess in guesses if not guess.is_taken]

    def _guess(self, placement: Placement | None, miss: _Miss) -> Guess:
        """All that asks the GPU is done here, since only the calling thread has its context."""
        domain = placement.domain if placement else miss.domain
        layout = dense_layout(self._interface.fields.values(), miss.layout.order)
        layout = replace(layout, is_huge=miss.layout.is_huge)
        target = self._usual_target(placement, layout, domain, self.tuned(layout, domain))
        return Guess(lambda: self._request(target, layout, placement, miss.toolchain), self.options.add_time)

    @functools.cached_property
    def _routine(self) -> Routine:
        return pipeline.routine_of(self._interface.without_limits, self.options.strict)

    @functools.cached_property
    def _fingerprint(self) -> str:
        return pipeline.fingerprint(self.stencil)

    def _usual_target(
        self, placement: Placement | None, layout: Layout, domain: Domain, chosen: Choices | None
    ) -> Target:
        """What nearly every call runs. Only a frozen stencil is specialised on its domain."""
        sizes = domain if placement else OPEN_DOMAIN
        machine, chosen = find_machine(self.device), chosen or choices.DEFAULTS
        target = Target(machine, layout.order, self.options.strict, sizes, chosen, layout.is_huge)
        if self.device is Device.GPU and not placement:
            return replace(target, likely_domain=size_class(domain, machine))
        if self.device is Device.CPU and layout.is_column:
            return replace(target, likely_domain=(1, 1, USUAL_DOMAIN[K]))
        return target

    def _fitted(self, target: Target, domain: Domain) -> Target:
        """The target, changed where its kernel would be wrong on this domain."""
        may_not_fit = target.domain == OPEN_DOMAIN and self._interface.has_regions
        if may_not_fit and not self.lower(target).fits(domain):  # opposite regions meet
            target = replace(target, domain=(*domain[:2], None))
        if self.device is Device.GPU and not self.lower(target).has_room_for(domain[K]):
            target = target.off_chip()  # columns too tall for shared memory
        return target

    def _request(
        self, target: Target, layout: Layout, placement: Placement | None, toolchain: Toolchain | None = None
    ) -> KernelRequest:
        return KernelRequest(
            StencilSource(self.stencil, self._fingerprint, target, layout, placement),
            self._cpu_toolchain or toolchain or native_toolchain(self.device),
            cache.cache_folder(self.options.cache_settings),
            self._lowered.get(target),
            self.options.rebuild,
        )

    def _stored(self, request: KernelRequest) -> Any:
        """The kernel if it is loaded or in the cache, and else None."""
        if found := self._loaded.get(self._key(request)):
            return found
        found = build_service().find(request, self.options.add_time)
        return found and self._keep(request, found)

    def _keep(self, request: KernelRequest, kernel: Any) -> Any:
        if isinstance(request.toolchain, CpuToolchain):
            threads.attach(kernel.library, load_threads(request.toolchain.compiler, request.folder))
        return self._loaded.setdefault(self._key(request), kernel)

    def _key(self, request: KernelRequest) -> object:
        """Loaded code belongs to one GPU."""
        return repr(request.source), cuda.current_gpu().number if self.device is Device.GPU else None

    def _check_may_build(self) -> None:
        if self.options.raise_if_not_cached:
            raise BuildError(
                f"`{self.stencil.name}` is not in the cache for this call, and `raise_if_not_cached` is set"
            )


def _guesses_after(miss: _Miss) -> list[Guess]:
    if not may_guess():
        return []
    stencils = (reference() for reference in _uncalled.valuerefs())  # which another thread may add to
    return [guess for variants in stencils if variants for guess in variants.guesses(miss)]
