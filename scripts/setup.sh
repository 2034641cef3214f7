# Sourced by the other scripts: goes to the top of the tree, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

announce() {
    printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

# install_system_packages GROUP...: those groups of scripts/apt-packages.
install_system_packages() {
    local wanted missing=() package sudo=()
    wanted=$(for group; do sed -n "s/^$group //p" scripts/apt-packages; done)
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here, so these or their like must be installed already:" $wanted >&2
        return
    fi
    for package in $wanted; do
        [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) =~ ^installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    announce "Installing ${missing[*]}"
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Uses the active virtual environment, or else .venv.
enter_environment() {
    if [[ -z ${VIRTUAL_ENV:-} ]]; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "Fusile needs Python 3.11 or newer, but python3 is $(python3 -V)." \
                "Activate a virtual environment that has it." >&2
            exit 1
        fi
        [[ -x .venv/bin/pip ]] || python3 -m venv .venv
        export VIRTUAL_ENV=$PWD/.venv
    fi
    export PATH=$VIRTUAL_ENV/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
    python -m pip install --quiet 'pip>=25.1' # The first that knows dependency groups.
}

# install_python_packages GROUP: a dependency group of pyproject.toml.
install_python_packages() {
    python -m pip install --quiet --no-compile --group "$1"
}
