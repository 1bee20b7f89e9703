#!/usr/bin/env bash
# The README's test command. Arguments go to pytest.
source "$(dirname "$0")/env.sh"

need_compiler
pip install -q ".[test]"
pytest -n auto "$@"
