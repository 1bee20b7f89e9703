"""Generated source, with what a launcher needs to know about it."""

from dataclasses import dataclass
from typing import NamedTuple


class Argument(NamedTuple):
    name: str
    ctype: str


@dataclass(frozen=True)
class CpuProgram:
    """DaCe's C++ for one graph. A state, made by its `init`, serves all calls that agree in `state_symbols`."""

    name: str
    source: str
    arguments: list[Argument]
    init_arguments: list[Argument]
    state_symbols: list[str]

    def with_entry_points(self) -> str:
        """Adds `sg_run` and `sg_release`, which have the same signatures for every stencil."""
        words = {argument.name: _read_word(n, argument.ctype) for n, argument in enumerate(self.arguments)}
        init = ", ".join(words.get(argument.name, "0") for argument in self.init_arguments)
        return f"""{self.source}

DACE_EXPORTED int sg_run(void** idle, const sg::Word* words) {{
  return sg::run_with_state(
      idle,
      [&] {{ return __dace_init_{self.name}({init}); }},
      [&](auto* state) {{ __program_{self.name}({", ".join(["state", *words.values()])}); }},
      __dace_exit_{self.name});
}}

DACE_EXPORTED void sg_release(void** idle) {{ sg::release_states(idle, __dace_exit_{self.name}); }}
"""


def _read_word(index: int, ctype: str) -> str:
    member = "pointer" if "*" in ctype else "real" if ctype.split()[-1] in ("float", "double") else "integer"
    return f"static_cast<{ctype}>(words[{index}].{member})"
