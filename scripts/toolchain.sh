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
