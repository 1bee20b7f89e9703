#!/usr/bin/env bash
# A built wheel must run the examples, with only its own dependencies and away from the checkout.
source "$(dirname "$0")/env.sh"

need_compiler
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

pip install -q build
python -m build --outdir "$folder" . >"$folder/build.log" 2>&1 || { cat "$folder/build.log"; exit 1; }
missing=$(comm -23 <(find stencilgen -type f ! -name '*.pyc' | sort) <(python -m zipfile -l "$folder"/*.whl | cut -d' ' -f1 | sort))
if [ -n "$missing" ]; then
    echo "The wheel lacks $missing" >&2
    exit 1
fi
cp examples/smooth.py examples/program.py examples/bundle/{heat,main}.py "$folder"
cd "$folder"
python -m venv venv
venv/bin/pip install -q ./*.whl
unset PYTHONPATH STENCILGEN_BACKEND
export STENCILGEN_CACHE=$folder/cache
venv/bin/python smooth.py
venv/bin/python program.py

# The fallback to NumPy would print the same result.
if [ -z "$(find cache -name '*.so')" ]; then
    echo "The examples ran, but compiled nothing." >&2
    exit 1
fi

venv/bin/stencilgen compile heat.py --out bundle --layout KJI
venv/bin/python main.py bundle
