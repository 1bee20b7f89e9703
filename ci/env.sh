# Sourced by the other scripts: enters the checkout, and installs what they ask for.
# Python environments go under .venv, which git ignores.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
environments=$PWD/.venv
unset PYTHONDONTWRITEBYTECODE  # tests start many processes, and each would compile SymPy anew

if ! command -v uv >/dev/null; then
    [ -x "$environments/uv/bin/uv" ] || {
        python3 -m venv "$environments/uv"
        "$environments/uv/bin/pip" install -q --disable-pip-version-check uv
    }
    PATH=$PATH:$environments/uv/bin
fi

# enter NAME PYTHON: activates the environment of that name. PYTHON is a command, or a version such as 3.14.
enter() {
    local folder=$environments/$1 python=$2
    if [ ! -x "$folder/bin/python" ]; then
        # A missing version comes from conda-forge where there is micromamba. Elsewhere uv downloads it.
        if ! uv python find --system "$python" >/dev/null 2>&1 && command -v micromamba >/dev/null; then
            micromamba create -qy -p "$folder-python" -c conda-forge "python=$python"
            python=$folder-python/bin/python
        fi
        uv venv -q --clear --python "$python" "$folder"
    fi
    export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH
}

# Each argument names a command and its Debian package, or is COMMAND:PACKAGE.
need() {
    local missing=() each
    for each in "$@"; do
        command -v "${each%:*}" >/dev/null || missing+=("${each#*:}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

install_packages() {
    local as_root=
    command -v apt-get >/dev/null || { echo "Install what Debian calls $*, and run this again." >&2; exit 1; }
    [ "$(id -u)" = 0 ] || as_root=sudo
    $as_root apt-get update -q
    $as_root apt-get install -qy --no-install-recommends "$@"
}

need_clang() {
    need clang++:clang
    echo 'int main() {}' | clang++ -fopenmp -include omp.h -x c++ - -o /dev/null 2>/dev/null ||
        install_packages libomp-dev
}

# The programs that tests start. A test that skips for want of one in STENCILGEN_REQUIRE fails instead.
need_test_tools() {
    need g++ gcc gfortran cmake make pkg-config mpirun:openmpi-bin
    echo '#include <mpi.h>' | mpicc -E -x c - >/dev/null 2>&1 || install_packages libopenmpi-dev
    need_clang
    if ! command -v nvcc >/dev/null; then
        uv pip install -q --target "$environments/cuda" "cuda-toolkit[cccl,cudart,nvcc]==13.0.*"
        PATH=$PATH:$environments/cuda/nvidia/cu13/bin
    fi
    export STENCILGEN_REQUIRE="g++ gcc gfortran cmake make pkg-config mpirun mpicc mpifort clang++ nvcc IPython cloudpickle mpi4py xarray zarr"
}

show_versions() {
    python -c 'import platform, numpy; print(f"Python {platform.python_version()}, NumPy {numpy.__version__}")'
}
