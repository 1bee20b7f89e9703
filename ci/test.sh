#!/usr/bin/env bash
# The README's test command. Arguments go to pytest.
source "$(dirname "$0")/env.sh"

need g++ gcc gfortran cmake make pkg-config mpirun:openmpi-bin
pip install -q ".[test]"
STENCILGEN_CI=1 pytest -n auto "$@"
