#!/usr/bin/env bash
# A built wheel must run the examples, with only its own dependencies and away from the checkout.
source "$(dirname "$0")/env.sh"

need_compiler
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

pip install -q build
python -m build --outdir "$folder" . >"$folder/build.log" 2>&1 || { cat "$folder/build.log"; exit 1; }
cp examples/smooth.py examples/program.py "$folder"
cd "$folder"
python -m venv venv
venv/bin/pip install -q ./*.whl
for example in smooth.py program.py; do
    env -u PYTHONPATH -u STENCILGEN_BACKEND STENCILGEN_CACHE="$folder/cache" venv/bin/python "$example"
done

# The fallback to NumPy would print the same result.
if [ -z "$(find cache -name '*.so')" ]; then
    echo "The examples ran, but compiled nothing." >&2
    exit 1
fi
