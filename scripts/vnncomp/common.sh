# Sourced by the three scripts that VNN-COMP calls, with their own arguments.

if [[ ${1-} != v1 ]]; then
    echo "$0: the first argument must be v1, the version of the interface" >&2
    exit 2
fi

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd -P)
environment=$here/.venv

# Through python, since a #! line cannot hold every path.
nnverify() {
    "$environment/bin/python" -P -m nnverify "$@"
}
