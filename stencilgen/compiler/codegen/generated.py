"""Generated source, with what a launcher needs to know about it."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencilgen.compiler.codegen.symbols import MAILBOX, THREADS, WORDS
from stencilgen.ir.faults import FAULT_STATUS, SITE_BITS


class EntryArgument(NamedTuple):
    name: str
    ctype: str


@dataclass(frozen=True)
class CpuProgram:
    """DaCe's C++ for one graph. One of its states serves all calls that agree in `state_symbols`."""

    name: str
    source: str
    arguments: list[EntryArgument]
    init_arguments: list[EntryArgument]
    state_symbols: list[str]

    def with_entry_points(self) -> str:
        """Adds `sg_run`, `sg_release` and `sg_use_threads`, which have the same signatures for every stencil.

        `sg_run` returns 0; 1 if it had no memory; or `FAULT_STATUS` plus the place of a fault.
        """
        words = {argument.name: _read_word(n, argument.ctype) for n, argument in enumerate(self.arguments)}
        init = ", ".join(words.get(argument.name, "0") for argument in self.init_arguments)
        source = self.source.replace('#include "../../include/hash.h"\n', "")
        limit = f"  const sg::ThreadLimit limit({words[THREADS]});\n" if THREADS in words else ""
        # Each call has a word of its own for a fault, which it passes on if the caller has one too.
        mailbox, words = (
            words.get(MAILBOX, "0"),
            words | ({MAILBOX: "int64_t(&fault)"} if MAILBOX in words else {}),
        )
        # A graph with no kernel does not include our header by itself.
        return f"""{source}
#include "stencilgen/cpu.h"

DACE_EXPORTED int sg_run(void** idle, const sg::Word* words) {{
{limit}  volatile int64_t fault = 0;
  const int status = sg::run_with_state(
      idle,
      [&] {{ return __dace_init_{self.name}({init}); }},
      [&](auto* state) {{ __program_{self.name}({", ".join(["state", *words.values()])}); }},
      __dace_exit_{self.name});
  if (!fault) return status;
  sg::Mailbox{{{mailbox}, 0}}.report(fault);
  return {FAULT_STATUS} + fault % {2**SITE_BITS};
}}

DACE_EXPORTED void sg_release(void** idle) {{ sg::release_states(idle, __dace_exit_{self.name}); }}

DACE_EXPORTED void sg_use_threads(sg::ShareOut threads) {{ sg::share_out = threads; }}
"""

    def as_object(self, symbol: str) -> str:
        """For linking with other kernels, whose functions may have the same names. Only two are visible."""
        return f"""#include <dace/dace.h>
#include "stencilgen/cpu.h"
#undef DACE_EXPORTED
#define DACE_EXPORTED

namespace {{
{self.with_entry_points()}}}  // namespace

int {symbol}_run(void** idle, const int64_t* words) {{ return sg_run(idle, (const sg::Word*)words); }}
void {symbol}_release(void** idle) {{ sg_release(idle); }}
"""


def _read_word(index: int, ctype: str) -> str:
    member = "pointer" if "*" in ctype else "real" if ctype.split()[-1] in ("float", "double") else "integer"
    return f"static_cast<{ctype}>(words[{index}].{member})"


@dataclass(frozen=True)
class LaunchConfig:
    """How to start one GPU kernel.

    There is a block for each `tile` of the domain, where 0 stands for a whole axis, up to `most_tiles`
    along each axis where that is not 0, and up to `most_blocks` in all.
    `shared_bytes` is a fixed part and a part for each level. `scratch` has the arrays in device memory
    of which each block has its own, and `transients` those that the launches of one call share.
    """

    function: str
    arguments: list[EntryArgument]
    threads: int
    tile: tuple[int, ...]
    most_blocks: int | None
    shared_bytes: tuple[int, int]
    scratch: dict[str, "ScratchSize"]
    most_tiles: tuple[int, ...]
    transients: dict[str, "ScratchSize"]

    def shared_bytes_on(self, domain: tuple[int, ...]) -> int:
        return self.shared_bytes[0] + self.shared_bytes[1] * domain[2]

    def blocks(self, domain: tuple[int, ...]) -> int:
        counts = (-(-size // (span or size)) for size, span in zip(domain, self.tile, strict=True))
        tiles = math.prod(min(n, most or n) for n, most in zip(counts, self.most_tiles, strict=True))
        return min(tiles, self.most_blocks or tiles)


class ScratchSize(NamedTuple):
    """The bytes of an array: `unit` times the extents along I, J and K, plus `padding`.

    An extent is a number of points, and whether the domain's size is added to it.
    """

    unit: int
    extents: list[tuple[int, bool]]
    padding: int

    def on(self, domain: tuple[int, ...]) -> int:
        extents = zip(self.extents, domain, strict=True)
        return (
            self.unit * math.prod(offset + size * grows for (offset, grows), size in extents) + self.padding
        )


@dataclass(frozen=True)
class GpuProgram:
    """The device code that DaCe generated for one graph."""

    source: str
    launches: list[LaunchConfig]

    def indirect(self) -> "GpuProgram":
        """The same kernels, with a first parameter that may point to words which replace all the others.

        The first word says whether to run at all. Both ways share one body, so they round alike.
        """
        address = EntryArgument(WORDS, "const int64_t *")
        launches = [replace(each, arguments=[address, *each.arguments]) for each in self.launches]
        source, count = _KERNEL_HEAD.subn(_indirect_head, self.source)
        assert count == len(launches)
        return GpuProgram(source, launches)


_KERNEL_HEAD = re.compile(r'^(extern "C" __global__ .*\w)\((.*)\) \{$', re.MULTILINE)


def _indirect_head(head: re.Match[str]) -> str:
    start, parameters = head.groups()
    # A pointer's `const` is that of its elements, and any other would keep the parameter from changing.
    own = [each if "*" in each else each.replace("const ", "") for each in parameters.split(", ") if each]
    own = [each.replace("__restrict__", "") for each in own]
    names = [each.replace("*", " ").split()[-1] for each in own]
    declared = ", ".join([f"const int64_t* {WORDS}", *own])
    return f"{start}({declared}) {{\n    if (!sg::take_arguments({', '.join([WORDS, *names])})) return;"
