#!/usr/bin/env bash
# Install as a user would, from a wheel and from git, and run the README's first example.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' README.md >"$work/example.py"
[ -s "$work/example.py" ] || fail "README.md has no python block to run."

check() {
    local folder="$work/$1"
    echo "== Installing from $1"
    "$uv" venv --quiet --python "$python" "$folder/venv"
    # From that folder, so that this project's own uv settings do not apply.
    (cd "$folder" && "$uv" pip install --quiet --python venv/bin/python "$2")
    # -I keeps the source tree and PYTHONPATH out of the import path.
    (cd "$folder" && venv/bin/python -I "$work/example.py")
}

"$uv" build --quiet --wheel --python "$python" --out-dir "$work/dist"
check wheel "$work"/dist/*.whl
# This one sees only what is committed.
url="$("$python" -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')"
check git "git+$url@$(git rev-parse HEAD)"
echo "Both installs ran the README's example."
