#!/usr/bin/env bash
# A built wheel must run the examples and the tutorial, with only its own dependencies and away from the checkout.
source "$(dirname "$0")/env.sh"

[ -n "${CXX:-}" ] || command -v clang++ >/dev/null || need g++
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

uv build -q --python python3 --out-dir "$folder"
missing=$(comm -23 <(find stencilgen -type f ! -name '*.pyc' | sort) <(python3 -m zipfile -l "$folder"/*.whl | cut -d' ' -f1 | sort))
if [ -n "$missing" ]; then
    echo "The wheel lacks $missing" >&2
    exit 1
fi
cp examples/smooth.py examples/program.py examples/bundle/{heat,main}.py "$folder"
sed -n '/^```python$/,/^```$/{/^```/!p}' docs/tutorial.md >"$folder/tutorial.py"
cd "$folder"
uv venv -q --python python3 venv
uv pip install -q --python venv ./*.whl
unset PYTHONPATH STENCILGEN_BACKEND
export STENCILGEN_CACHE=$folder/cache
venv/bin/python smooth.py
venv/bin/python program.py
venv/bin/python tutorial.py

# The fallback to NumPy would print the same result.
if [ -z "$(find cache -name '*.so')" ]; then
    echo "The examples ran, but compiled nothing." >&2
    exit 1
fi

venv/bin/stencilgen compile heat.py --out bundle --layout KJI
venv/bin/python main.py bundle
