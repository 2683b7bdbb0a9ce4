#!/usr/bin/env bash
# prepare_instance.sh v1 CATEGORY ONNX VNNLIB
# Compiles the kernels, in case this user or this processor is not the installation's. It never opens the instance.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# A failure here would skip the whole category, and a run can compile for itself.
nnverify warmup || true
