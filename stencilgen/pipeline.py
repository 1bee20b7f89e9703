"""The whole compiler, read top to bottom."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FunctionType

from stencilgen.analysis.footprint import Domain
from stencilgen.analysis.initialisation import check_initialisation
from stencilgen.analysis.races import check_races
from stencilgen.frontend.scope import Settings
from stencilgen.frontend.stencils import Parsed, parse
from stencilgen.ir.nodes import Stencil
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.types import DType
from stencilgen.options import Options
from stencilgen.passes.prune_regions import prune_regions


@dataclass(frozen=True)
class Placement:
    """What a stencil is frozen on."""

    origins: Mapping[str, tuple[int, ...]]
    domain: Domain


def define(function: FunctionType, signature: inspect.Signature, options: Options) -> Parsed:
    """Source to checked IR. Every mistake in a stencil is found here."""
    int_type = DType.INT32 if options.literal_int_precision == 32 else DType.INT64
    float_type = DType.FLOAT32 if options.literal_float_precision == 32 else DType.FLOAT64
    parsed = parse(
        function, signature, options.name, Settings(options.externals, options.dtypes, int_type, float_type)
    )
    stencil = prune_regions(parsed.stencil)
    check_races(stencil)
    check_initialisation(stencil)
    return replace(parsed, stencil=stencil)


def fingerprint(stencil: Stencil, *details: object) -> str:
    """Changes with the stencil's meaning, and not with the place of its source."""
    return hashlib.sha256(repr((format_stencil(stencil), details)).encode()).hexdigest()
