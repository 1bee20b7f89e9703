# Sourced by the other scripts: enters the checkout and a virtual environment that git ignores.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PIP_DISABLE_PIP_VERSION_CHECK=1

venv=${CI_VENV:-$PWD/.venv/ci}
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH=$venv/bin:$PATH

# Each argument names a command and its Debian package, or is COMMAND:PACKAGE.
need() {
    local missing=() as_root= each
    for each in "$@"; do
        command -v "${each%:*}" >/dev/null || missing+=("${each#*:}")
    done
    [ ${#missing[@]} != 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=sudo
    $as_root apt-get update -q
    $as_root apt-get install -qy --no-install-recommends "${missing[@]}"
}

need_compiler() {
    [ -n "${CXX:-}" ] || command -v clang++ >/dev/null || need g++
}
