#!/usr/bin/env bash
# Make .venv-lowest hold the lowest version that pyproject.toml allows of each direct dependency.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

"$uv" venv --quiet --allow-existing --python "$python" .venv-lowest
# `uv pip` leaves uv.lock alone. Without --upgrade it would keep a version that is installed already.
"$uv" pip install --python .venv-lowest --resolution lowest-direct --upgrade --exact \
    --editable . --group dev
