#!/usr/bin/env bash
# run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT TIMEOUT
# Exits 0 on every answer, or the harness would discard it. The category selects nothing.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

if (($# != 6)); then
    echo "usage: $0 v1 CATEGORY ONNX VNNLIB RESULT TIMEOUT" >&2
    exit 2
fi
model=$3 property=$4 result=$5
if [[ $result -ef $model || $result -ef $property ]]; then
    echo "$0: $result is an input, so it cannot be the result file" >&2
    exit 2
fi
[[ ! -f $result ]] || rm -- "$result"

# The harness's clock started before ours. What is no number goes on as it is, for nnverify to refuse.
limit=$(LC_ALL=C awk 'BEGIN { s = ARGV[1]; print (s + 0 == s && s > 0 ? s - (s < 1 ? s / 10 : 0.1) : s) }' "${6%$'\r'}")

nnverify run --timeout="$limit" --result="$result" -- "$model" "$property" >/dev/null || true
[[ -e $result ]] || echo error >"$result"
