"""Replays a launch plan on the CPU: it becomes instructions for `cpu_plan.cpp`, which is built once."""

import ctypes
import enum
import functools
import hashlib
import shutil
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.codegen.symbols import WINDOW
from stencilgen.codegen.text import INCLUDE_FOLDER
from stencilgen.ir.nodes import Call, Literal, Scalar
from stencilgen.ir.program import (
    Branch,
    Check,
    Combine,
    Communication,
    Compute,
    Leave,
    Post,
    Reduce,
    Repeat,
    Step,
    Swap,
    Wait,
    swapped_slots,
)
from stencilgen.ir.types import DType, Op
from stencilgen.planning.plan import Graph, LaunchPlan
from stencilgen.planning.work import Copies, Launch, Recipe
from stencilgen.runtime.arrays import address
from stencilgen.runtime.cpu import CpuVariant, States, pause_at_fork
from stencilgen.runtime.plan_log import jobs_of, replay_logged
from stencilgen.runtime.registers import ZERO, Finish, Link, Registers, Word
from stencilgen.toolchain.cache import fetch, read_manifest, write_manifest
from stencilgen.toolchain.compiler import Compiler
from stencilgen.toolchain.machine import processor
from stencilgen.toolchain.versions import generator_identity

SOURCE = Path(__file__).with_suffix(".cpp")
_LIBRARY = "plan.so"
_PAUSED, _OUT_OF_MEMORY, _COMMUNICATES = -1, -2, -3
Do = enum.IntEnum(
    "Do",
    "COMPUTE JUMP JUMP_UNLESS COUNT_DOWN REPEAT STOP_UNLESS SWAP LAUNCH COPY REDUCE STOP "
    "DEFER SETTLE COMMUNICATE",
    start=0,
)


@functools.cache
def load_machine(compiler: Compiler, cache: Path) -> ctypes.CDLL:
    def build(folder: Path) -> None:
        flags = [
            *compiler.kernel_flags(strict=True),
            "-ftree-vectorize",
            "-fno-strict-aliasing",
            "-fno-exceptions",
        ]
        flags += [*compiler.openmp_flags, f"-I{INCLUDE_FOLDER}"]
        compiler.build(Path(shutil.copy(SOURCE, folder)), folder / _LIBRARY, flags)
        write_manifest(folder, _LIBRARY, {})

    def load(entry: Path) -> ctypes.CDLL:
        read_manifest(entry, _LIBRARY)
        return ctypes.CDLL(str(entry / _LIBRARY))

    key = hashlib.sha256(repr((generator_identity(), compiler, processor())).encode()).hexdigest()
    machine = fetch(cache / f"plan-{key[:24]}", load, build)
    machine.sg_operations.restype = ctypes.c_char_p
    machine.sg_replay.argtypes, machine.sg_replay.restype = (
        [*[ctypes.c_void_p] * 3, ctypes.c_int64],
        ctypes.c_int64,
    )
    machine.sg_replay_logged.argtypes = [*machine.sg_replay.argtypes, *[ctypes.c_void_p] * 2]
    machine.sg_replay_logged.restype = ctypes.c_int64
    pause_at_fork(machine)
    return machine


class Workspace:
    """Memory for a program's local arrays and scratch. It is kept, and serves one call at a time."""

    def __init__(self) -> None:
        self._idle: list[tuple[Any, int]] = []

    def take(self, size: int) -> tuple[Any, int]:
        """A block, and an aligned address in it."""
        try:
            if len((block := self._idle.pop())[0]) >= size + 256:
                return block
            del block
        except IndexError:
            pass
        memory = np.empty(size + 256, np.uint8)
        return memory, -(-address(memory) // 256) * 256

    def give_back(self, block: tuple[Any, int]) -> None:
        self._idle.append(block)


class CpuPlan:
    def __init__(
        self,
        plan: LaunchPlan,
        kernels: Mapping[Recipe, CpuVariant],
        machine: ctypes.CDLL,
        threads: int,
        workspace: Workspace,
    ) -> None:
        self._kernels, self._machine, self._threads, self._workspace = kernels, machine, threads, workspace
        self._states = {
            recipe: States(kernel.library, threads) if recipe.is_windowed else kernel.states({})
            for recipe, kernel in kernels.items()
        }
        self._operations = machine.sg_operations().decode().upper().split()
        self._registers = registers = Registers(plan, kernels, threads, has_streams=False)
        self._code = array("q")
        self._communications: dict[int, Communication] = {}
        """By the place after each."""
        self._works: dict[int, Launch | Copies | Reduce] = {}  # by the places of their instructions
        self._assemble(plan.program.body, [])
        self._logged = functools.partial(replay_logged, machine, jobs_of(plan.program, self._works))
        self._code.append(Do.STOP)
        self._inputs, self._outputs = (
            [(registers.of(variable), variable.dtype.is_float) for variable in variables]
            for variables in (plan.program.inputs, plan.program.outputs)
        )
        self._swapped = list(swapped_slots(plan.program.body))
        self._initial = array(
            "q", [0] * (registers.scratch + len(registers.atoms) + 2)
        )  # the last is the place
        reals = memoryview(self._initial).cast("B").cast("d")
        for atom, register in registers.atoms.items():
            if isinstance(atom, Literal) and atom.dtype.is_float:
                reals[register] = atom.value
            elif isinstance(atom, Literal):
                self._initial[register] = int(atom.value)

    def run(
        self,
        addresses: Mapping[int, int],
        inputs: Sequence[Any],
        link: Link | None = None,
        is_profiled: bool = False,
    ) -> Finish:
        """`addresses` has those of all buffers but the local ones."""
        words, block = self._initial[:], self._workspace.take(self._registers.bytes)
        reals, words[self._registers.scratch] = memoryview(words).cast("B").cast("d"), block[1]
        for slot, at in addresses.items():
            words[slot + 1] = at
        for slot, offset in self._registers.locals.items():
            words[slot + 1] = block[1] + offset
        for (register, is_real), value in zip(self._inputs, inputs, strict=True):
            if is_real:
                reals[register] = float(value)
            else:
                words[register] = int(value)
        first = {words[slot + 1]: slot for slot in self._swapped}
        code, (at, count), status = self._code.buffer_info()[0], words.buffer_info(), _PAUSED
        replay = self._logged if is_profiled else self._machine.sg_replay
        while status in (_PAUSED, _COMMUNICATES):
            status = replay(code, at, at + 8 * (count - 1), self._threads)
            if status == _COMMUNICATES:
                assert link is not None
                self._communicate(self._communications[words[-1]], link, words, reals)
        self._workspace.give_back(block)
        if status == _OUT_OF_MEMORY:
            raise MemoryError("no memory to start a kernel")
        outputs = [(reals if is_real else words)[register] for register, is_real in self._outputs]
        return Finish(status, {slot: first[words[slot + 1]] for slot in self._swapped}, outputs)

    def _communicate(self, step: Communication, link: Link, words: Any, reals: Any) -> None:
        match step:
            case Post():
                link.post(step, words[step.outbox + 1], words[step.inbox + 1])
            case Wait():
                link.wait()
            case Combine(result, op):
                values, register = reals if result.dtype.is_float else words, self._registers.of(result)
                values[register] = link.combine(op, result.dtype.numpy.type(values[register])).item()

    def _add(self, *words: int) -> int:
        """Returns the place of the last word, so that a jump can be given its target later."""
        self._code.extend(words)
        return len(self._code) - 1

    def _assemble(self, body: Iterable[Step], leaves: list[int]) -> None:
        code, register = self._code, self._registers.of
        for step in body:
            match step:
                case Compute():
                    self._compute(step)
                case Check(condition, status):
                    self._add(Do.STOP_UNLESS, register(condition), status)
                case Post() | Wait() | Combine():
                    self._communications[self._add(Do.COMMUNICATE) + 1] = step
                case Leave():
                    leaves.append(self._add(Do.JUMP, 0))
                case Swap(moves):
                    for first, second in _exchanges(dict(moves)):
                        self._add(Do.SWAP, first + 1, second + 1)
                case Branch(condition, then, otherwise):
                    skip = self._add(Do.JUMP_UNLESS, register(condition), 0)
                    self._assemble(then, leaves)
                    end, code[skip] = self._add(Do.JUMP, 0), len(code)
                    self._assemble(otherwise, leaves)
                    code[end] = len(code)
                case Repeat(trips, inner):
                    self._add(Do.SETTLE)  # time tiles are legal only within one run of one loop
                    left = Scalar(f"#{len(code)}", DType.INT64)
                    self._assemble([Compute(left, trips)] if trips else [], leaves)
                    head, exits = len(code), [self._add(Do.COUNT_DOWN, register(left), 0)] if trips else []
                    self._assemble(inner, exits)
                    self._add(Do.REPEAT, head)
                    for place in exits:
                        code[place] = len(code)
                case Graph(tasks):  # each task has all the threads, so they run in the order of issue
                    for task in tasks:
                        self._work(task.work)

    def _compute(self, step: Compute) -> None:
        value = step.value
        op, operands = (value.op, value.args) if isinstance(value, Call) else (Op.CAST, (value,))
        registers = [self._registers.of(each) for each in operands if isinstance(each, Literal | Scalar)]
        types = (operands[-1].dtype, step.result.dtype)
        self._add(
            Do.COMPUTE,
            self._operations.index(op.name),
            *types,
            self._registers.of(step.result),
            *(*registers, 0, 0)[:3],
        )

    def _work(self, work: Launch | Copies | Reduce | None) -> None:
        registers, words, place = self._registers, list[Word](), len(self._code)
        if isinstance(work, Launch):
            kernel, idle = self._kernels[work.recipe], self._states[work.recipe].idle
            call, names = (kernel.entry_point, ctypes.addressof(idle)), kernel.arguments
            self._add(Do.DEFER if work.tiles else Do.LAUNCH, *call)
            words = registers.arguments(work, kernel, names, 0)
            if work.tiles:
                tiles = (-1 if number is None else number for number in work.tiles)
                places = (names.index(name) if name in names else -1 for name in WINDOW)
                words[:0] = ((ZERO, n) for n in (*tiles, *work.recipe.domain, *places, *call, len(names)))
        elif isinstance(work, Copies):
            self._add(Do.COPY, len(work.copies), 0)
            words = [word for copy in work.copies for word in registers.copy(copy)]
        elif isinstance(work, Reduce):
            self._add(Do.REDUCE, registers.of(work.result), 0)
            words = registers.reduction(work)
        else:
            return
        self._works[place] = work
        self._add(len(words), *(number for word in words for number in word))


def _exchanges(moves: dict[int, int]) -> Iterable[tuple[int, int]]:
    """A permutation, as exchanges of two."""
    while moves:
        start = slot = next(iter(moves))
        while (source := moves.pop(slot)) != start:
            yield slot, source
            slot = source
