import re

import pytest

from tests.distributed.ranks import launch, succeed

SCENARIOS = ("-m", "tests.distributed.scenarios")


def test_halos_are_tracked():
    names = ["only_what_is_stale_and_read_is_sent", "a_write_on_one_rank_is_seen_by_all"]
    succeed(
        4, *SCENARIOS, *names, "an_explicit_exchange_fills_the_whole_halo", "grids_may_have_their_own_ranks"
    )


def test_programs_plan_their_exchanges():
    names = ["the_interior_runs_while_messages_are_in_flight", "a_constant_field_is_exchanged_once"]
    names += [
        "neighbouring_reads_share_a_fetch",
        "strict_sums_have_the_same_bits",
        "own_messages_never_meet_the_grids",
    ]
    succeed(4, *SCENARIOS, *names, "a_view_in_a_program_is_not_trusted", "reductions_are_global")


def test_ranks_with_different_plans_meet_again():
    succeed(4, *SCENARIOS, "plans_differ_and_do_nothing", timeout=200)


def test_ranks_pause_together():
    succeed(4, *SCENARIOS, "a_signal_stops_all_after_one_trip", "ranks_go_on_after_one_has_had_a_signal")


def test_each_point_is_printed_once():
    output = succeed(4, *SCENARIOS, "prints")
    assert sorted(re.findall(r"\(\d+, \d+, 0\): \w+ \S+", output)) == [
        "(12, 15, 0): far 7.0",
        "(12, 15, 0): only 7.0",
    ]


def test_refusals_reach_all_ranks():
    names = ["what_cannot_be_shared_is_refused_on_all_ranks", "different_calls_are_refused_on_all_ranks"]
    succeed(4, *SCENARIOS, *names, "an_error_on_all_ranks_can_be_caught")


def test_ranks_tune_alone_and_profile_their_messages(tmp_path):
    succeed(2, *SCENARIOS, "ranks_tune_alone_and_profile_their_messages", STENCILGEN_CACHE=str(tmp_path))


def test_walls_are_antisymmetric():
    succeed(4, *SCENARIOS, "walls_are_antisymmetric")


def test_point_indices_and_planes():
    succeed(4, *SCENARIOS, "i_and_j_count_from_the_whole_domain", "planes_are_shared_too")


def test_ranks_of_one_shape_share_a_build(tmp_path):
    succeed(4, *SCENARIOS, "ranks_of_one_shape_share_a_build", STENCILGEN_CACHE=str(tmp_path))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fails", "(?s)the forcing file is missing.*rank 2 of 4 has failed"),
        ("fails_a_check", r"at the point \(12, 15, 1\) of `out`, the input `src` is nan"),
        ("leaves", "rank 1 of 4 has ended while others"),
        ("leaves_two_communicators", "rank 1 of 4 has ended while others"),
        ("fails_before_a_grid", "(?s)no namelist.*rank 2 of 4 has failed"),
        ("unspecified_scratch_is_refused", "(?s)two steps are done.*its scratch `work`"),
        ("fails_in_a_plan", "(?s)ZeroDivisionError.*rank 1 of 4 has failed"),
    ],
)
def test_one_ranks_end_stops_all(name, message):
    status, output = launch(4, *SCENARIOS, name)
    assert status and re.search(message, output), output


@pytest.mark.parametrize("name", ["strays", "strays_in_a_plan"])
def test_a_stray_index_on_one_rank_stops_all(name):
    status, output = launch(2, *SCENARIOS, name)
    assert status and re.search("(?s)outside the array of `src`.*rank 1 of 2 has failed", output), output


def test_ranks_without_mpi4py_do_not_run_apart():
    code = "import sys, stencilgen; sys.modules['mpi4py'] = None; print(stencilgen.Grid((4, 4, 1), 1).size)"
    assert succeed(0, "-c", code).strip() == "1"
    status, output = launch(2, "-c", code)
    assert status and "mpi4py cannot be loaded" in output


@pytest.mark.parametrize(
    ("walls", "counts"), [([], (0, 2, 4)), (["--walls"], (0, 6))], ids=["periodic", "walled"]
)
def test_the_example_has_the_same_bits_on_any_ranks(walls, counts):
    outputs = [succeed(n, "examples/shallow_water.py", "--size", 14, *walls) for n in counts]
    assert len({re.search(r"fields: \w+", output)[0] for output in outputs}) == 1
    assert all(abs(float(re.search(r"changed by (\S+)", output)[1])) < 1e-13 for output in outputs)


@pytest.mark.parametrize(
    ("ranks", "backend", "first", "count"),
    [(6, "numpy", 0, 30), (3, "numpy", 100, 15), (2, "dace:cpu", 6, 3)],
)
def test_random_stencils_agree_with_whole_arrays(ranks, backend, first, count):
    output = succeed(ranks, "-m", "tests.distributed.random_calls", backend, first, count)
    assert int(re.search(r"(\d+) compared", output)[1]) == count


@pytest.mark.parametrize(
    ("ranks", "backend", "count"), [(6, "numpy", 30), (0, "dace:cpu", 4), (4, "dace:cpu", 8)]
)
def test_random_programs_agree_with_whole_arrays(ranks, backend, count):
    output = succeed(ranks, "-m", "tests.distributed.random_steps", backend, 0, count)
    assert f"{count} agree" in output and (ranks != 4 or " 0 with" not in output)


@pytest.mark.gpu
@pytest.mark.parametrize("walls", [[], ["--walls"]], ids=["periodic", "walled"])
def test_two_ranks_on_a_gpu_agree_with_the_cpu(walls):
    outputs = [
        succeed(2, "examples/shallow_water.py", "--size", 48, *walls, STENCILGEN_BACKEND=backend)
        for backend in ("dace:cpu", "dace:gpu")
    ]
    assert len({re.search(r"fields: \w+", output)[0] for output in outputs}) == 1


@pytest.mark.gpu
def test_cuda_has_a_context_before_mpi_starts():
    script = """
import cupy, stencilgen.distributed.grid
stencilgen.distributed.grid.world = lambda: print("context:", bool(cupy.cuda.driver.ctxGetCurrent()))
stencilgen.Grid((4, 4, 1), halo=1, backend="dace:gpu")
"""
    assert "context: True" in succeed(0, "-c", script)


@pytest.mark.gpu
def test_random_programs_agree_on_a_gpu():
    assert "8 agree" in succeed(2, "-m", "tests.distributed.random_steps", "dace:gpu", 0, 8)


@pytest.mark.parametrize(
    "arguments",
    [
        (4, "interpreted"),
        (2, "dace:cpu", "points"),
        pytest.param(
            (2, "dace:gpu", "points", "rolls", "masks", "reductions_along_axes"), marks=pytest.mark.gpu
        ),
    ],
    ids=["interpreted", "cpu", "gpu"],
)
def test_numpys_operations_agree_with_whole_arrays(arguments):
    ranks, *rest = arguments
    assert "all agree" in succeed(ranks, "-m", "tests.distributed.numpy_forms", *rest)


@pytest.mark.parametrize(
    ("ranks", "mode", "count"), [(3, "interpreted", 6), pytest.param(2, "dace:gpu", 3, marks=pytest.mark.gpu)]
)
def test_random_array_programs_agree_with_whole_arrays(ranks, mode, count):
    output = succeed(ranks, "-m", "tests.distributed.random_arrays", mode, 0, count)
    assert f"{count} agree, {count} captured whole" in output


@pytest.mark.parametrize(
    "arguments",
    [(2, "interpreted"), pytest.param((2, "dace:gpu", "sources_and_receivers"), marks=pytest.mark.gpu)],
    ids=["interpreted", "gpu"],
)
def test_derivatives_agree_with_those_on_whole_arrays(arguments):
    ranks, *rest = arguments
    assert "all agree" in succeed(ranks, "-m", "tests.distributed.gradients", *rest)
