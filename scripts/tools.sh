# Sourced from the repository root. Sets $uv and $python, installing uv if it is missing.

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

is_supported() {
    "$1" -c 'import sys; sys.exit(not (3, 12) <= sys.version_info[:2] <= (3, 15))' >/dev/null 2>&1
}

# Oldest first, because compiled dependencies reach a new Python last.
find_python() {
    local version candidate
    local pyenv_root="${PYENV_ROOT:-${HOME:-}/.pyenv}"
    local candidates=(.venv/bin/python)
    for version in 3.12 3.13 3.14 3.15; do
        # A pyenv shim of an inactive version fails to run, so look behind the shims too.
        candidates+=("python$version" "$pyenv_root/versions/$version".*/bin/python)
    done
    for candidate in "${candidates[@]}" python3 python; do
        if is_supported "$candidate"; then
            "$candidate" -c 'import sys; print(sys.executable)'
            return
        fi
    done
    return 1
}

install_uv() {
    local candidate
    echo "Installing uv into .tools/" >&2
    for candidate in ${python:+"$python"} python3 python; do
        if "$candidate" -m venv --clear .tools >/dev/null 2>&1; then
            .tools/bin/python -m pip install --quiet --disable-pip-version-check uv >&2 ||
                fail "pip could not install uv. Check the network, or install uv yourself:" \
                    "https://docs.astral.sh/uv/"
            return
        fi
    done
    fail "Found neither uv nor a Python that can make a virtual environment." \
        "Install uv (https://docs.astral.sh/uv/), or Python 3.12 to 3.15 with its venv module" \
        "(the package python3-venv on Debian and Ubuntu), and try again."
}

# uv also knows the interpreters that it has installed itself.
python_from_uv() {
    "$uv" python find --system --no-project --no-python-downloads '>=3.12,<3.16' 2>/dev/null
}

# Some machines export PYTHON for other tools, so one that does not fit is passed over.
if [ -n "${PYTHON:-}" ] && is_supported "$PYTHON"; then
    python="$("$PYTHON" -c 'import sys; print(sys.executable)')"
else
    [ -z "${PYTHON:-}" ] || echo "PYTHON=$PYTHON is not Python 3.12 to 3.15; looking for one." >&2
    python="$(find_python)" || python=""
fi

if ! uv="$(command -v uv)" || ! "$uv" --version >/dev/null 2>&1; then
    uv="$PWD/.tools/bin/uv"
    "$uv" --version >/dev/null 2>&1 || install_uv
fi

if [ -z "$python" ] && ! python="$(python_from_uv)"; then
    echo "No Python 3.12 to 3.15 is installed; asking uv to download one." >&2
    { UV_PYTHON_INSTALL_BIN=0 "$uv" python install 3.12 >&2 && python="$(python_from_uv)"; } ||
        fail "uv could not download Python. Install Python 3.12 to 3.15 (from python.org, your" \
            "package manager or pyenv) and try again. If it is not on PATH, name it:" \
            "make test PYTHON=/path/to/python"
fi
