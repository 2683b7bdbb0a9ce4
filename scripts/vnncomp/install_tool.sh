#!/usr/bin/env bash
# install_tool.sh v1
# Installs nnverify into .venv beside this script. $PYTHON names the interpreter, which must be 3.11 or later.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

"${PYTHON:-python3}" -m venv "$environment"
"$environment/bin/python" -m pip install --quiet "$here/../.."
nnverify warmup
