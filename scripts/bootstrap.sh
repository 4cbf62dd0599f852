#!/usr/bin/env bash
# Make .venv match uv.lock. Arguments go to `uv sync`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

# --inexact keeps what was installed on top, such as the benchmark's peers.
unset VIRTUAL_ENV
UV_PROJECT_ENVIRONMENT=.venv "$uv" sync --locked --inexact --python "$python" "$@"

# uv compiles no bytecode for the project itself, which is installed in place.
.venv/bin/python -m compileall -q bayesreg
