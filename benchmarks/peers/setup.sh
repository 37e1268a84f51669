#!/usr/bin/env bash
# Make the peers' virtual environment in DIR/venv. PYTHON names the interpreter (3.11).
set -euo pipefail

if [ $# -ne 1 ]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi

"${PYTHON:-python3}" -m venv "$1/venv"
python="$1/venv/bin/python"
install=("$python" -m pip install --quiet --disable-pip-version-check)

# Alone, because what torch depends on differs between its CPU and CUDA builds.
"${install[@]}" torch==2.13.0
# Without dependencies: RecBole asks for an old Ray that its Trainer never imports, and RecTools
# for a fork of implicit that would overwrite the original.
"${install[@]}" --no-deps --requirement "$(dirname "$0")/requirements.txt"

"$python" -c "import implicit.als, recbole.trainer; from rectools.models import SASRecModel"
echo "$python"
