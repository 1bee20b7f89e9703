"""Varies the schedule from case to case, so that small domains meet tiles, threads and streaming too."""

import contextlib
import random
from collections.abc import Iterator
from unittest import mock

from stencilgen.schedule import choices


@contextlib.contextmanager
def varied_schedule(seed: int, backend: str) -> Iterator[None]:
    """Surrounds the definition of a case's stencil on `backend`, and all its calls."""
    pick = random.Random(seed).choice
    cpu = choices.CpuChoices(
        recompute_budget=pick([0, 16, 16, 300]),
        width=pick([None, 1, 3, 16, 16]),
        levels=pick([None, 1, 3]),
        split_dear=pick([True, False]),
        stream_above=pick([None, 1]),
        parallel_work=pick([0, 0, 200_000]),
    )
    gpu = choices.GpuChoices(
        recompute_budget=pick([0, 16, 200]),
        threads=pick([None, None, (8, 4), (8, 8)]),
        levels=pick([None, 3, 16]),
        level_threads=pick([None, 1, 1, 3]),
        unroll=pick([None, None, 1, 2]),
        prefetch=pick([None, 0, 3]),
        columns_on_chip=pick([True, True, False]),
    )
    varied = choices.Choices(cpu, gpu) if seed % 4 else choices.DEFAULTS
    with mock.patch.object(choices, "DEFAULTS", varied):
        yield
