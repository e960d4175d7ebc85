# shellcheck shell=bash
# Stops, saying what to install, unless the workspace can be built.

command -v cargo >/dev/null || { echo "Install Rust 1.95 or later, with rustup." >&2; exit 1; }
command -v cc >/dev/null || { echo "Install a C compiler (apt-get install build-essential)." >&2; exit 1; }

# Installs Debian packages, where that can be done without a password.
install_packages() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo -n)
    command -v apt-get >/dev/null &&
        "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Installs Python packages in a virtual environment in the user's cache, unless they are there.
# The first argument names the environment, and the others are pip's requirements.
install_python_packages() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/$1
    shift
    # The marker is written last, so an interrupted install is done again.
    [[ -x $venv/bin/python && $(cat "$venv/.complete" 2>/dev/null) == "$*" ]] && return
    python3 -c 'import ensurepip, venv' 2>/dev/null || install_packages python3-venv
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check "$@" >&2
    echo "$*" >"$venv/.complete"
}
