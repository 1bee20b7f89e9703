#!/usr/bin/env bash
# The tests marked `gpu`, on the simulated GPU. Arguments go to pytest, in place of the sample.
source "$(dirname "$0")/env.sh"

enter test python3
need_test_tools
uv pip install -q -e ".[test]"
[ $# != 0 ] || set -- tests/programs/test_{gpu_loops,numpy_idioms,double_buffering,sweeps}.py tests/compiler
PYTHONPATH=$PWD/tests/simulated_gpu bash ci/gpu.sh -n auto "$@"
