#!/usr/bin/env bash
# The tests marked `gpu`, with the Python on the PATH, which must have CuPy and the test dependencies.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# Without a GPU every test would be skipped, and the run would pass.
python -c 'import cupy; assert cupy.cuda.runtime.getDeviceCount() > 0, "no GPU"'
python -m pytest -m gpu "$@"
