# Sourced by the other scripts: enters the checkout and a virtual environment that git ignores.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PIP_DISABLE_PIP_VERSION_CHECK=1

venv=${CI_VENV:-$PWD/.venv/ci}
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH=$venv/bin:$PATH

need_compiler() {
    if [ -z "${CXX:-}" ] && ! command -v g++ >/dev/null && ! command -v clang++ >/dev/null; then
        local as_root=
        [ "$(id -u)" = 0 ] || as_root=sudo
        $as_root apt-get update -q
        $as_root apt-get install -qy g++
    fi
}
