"""Varies the schedule from case to case, so that small domains meet tiles, threads and streaming too."""

import contextlib
import random
from collections.abc import Iterator
from unittest import mock

from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule import plan_choices as planner


@contextlib.contextmanager
def varied_schedule(seed: int, backend: str) -> Iterator[None]:
    """Surrounds the definition of a case's stencil on `backend`, and all its calls."""
    pick, other = random.Random(seed).choice, random.Random(-seed - 1).choice
    on_cpu = choices.Choices(
        recompute_budget=pick([0, 16, 16, 300]),
        width=pick([None, 1, 3, 16, 16]),
        levels=pick([None, 1, 3, 5]),
        block=pick([None, 1, 2, 2, 3, 4]),
        unroll=pick([None, None, 2]),
        vector_bytes=pick([None, None, 16, 32]),
        prefetch=pick([None, 0, 2]),
        split_expensive=pick([True, False]),
        merge_sweeps=pick([True, True, False]),
        merge_loops=pick([True, True, True, False]),
        stream=pick([None, True]),
        parallel_work=pick([0, 0, 200_000]),
        fma=pick([True, True, True, False]),
        split_kernels=pick([True, True, True, False]),
        vector_axis=other([None] * 6 + [0, 1, 2]),
        skip_branches=other([True, True, True, False]),
    )
    on_gpu = choices.Choices(
        recompute_budget=pick([0, 16, 200]),
        threads=pick([None, None, (8, 4), (8, 8), (11, 5)]),
        levels=pick([None, 3, 16]),
        level_threads=pick([None, 1, 1, 3]),
        unroll=pick([None, None, 1, 2, 4]),
        prefetch=pick([None, 0, 3]),
        columns_on_chip=pick([True, True, False]),
        split_kernels=pick([True, True, True, False]),
        thread_columns=pick([None, None, 2, 3]),
    )
    varied = (on_gpu if "gpu" in backend else on_cpu) if seed % 4 else choices.DEFAULTS
    with mock.patch.object(choices, "DEFAULTS", varied):
        yield


@contextlib.contextmanager
def varied_plan(seed: int) -> Iterator[None]:
    """Surrounds the calls of a program. An odd seed fuses at random, and has tiny time tiles and chains."""
    rng = random.Random(seed)
    calls = rng.sample(range(8), 4)
    varied = planner.PlanChoices(
        fused=tuple(calls[:2]),
        split=tuple(calls[2:]),
        tile_steps=rng.choice([1, 2, 2, 3, 8]),
        tile_rows=rng.choice([1, 1, 2, 5]),
        tile_levels=rng.choice([1, 2, 3]),
        chain_levels=rng.choice([1, 1, 2]),
    )
    with mock.patch.object(planner, "DEFAULTS", varied if seed % 2 else planner.DEFAULTS):
        yield
