#!/bin/sh
# Runs a model on the hosts of a hostfile, with the active Python environment (or else .venv) and its mpirun.
# Start it on the first host. The others need ssh without a password, and that environment at the same path.
set -eu
if [ $# -lt 2 ] || [ ! -f "$1" ]; then
    echo "usage: $0 HOSTFILE MODEL.py [flags of distexec run]; hostfiles/ has examples" >&2
    exit 2
fi
hostfile=$1
shift
find_python() {
    python=$(python3 -Pc 'import sys, distexec; print(sys.executable)' 2>/dev/null)
}
find_python || PATH="$(cd -P -- "$(dirname -- "$0")/.." >/dev/null && pwd)/.venv/bin:$PATH"
if ! find_python || ! mpirun=$(command -v mpirun); then
    echo "$0: found no distexec or no mpirun: activate their environment, or run launch/setup.sh" >&2
    exit 2
fi
# By absolute paths, since a shell that ssh starts has no environment active. MPICH would refuse a host that lacks the
# working folder, which only rank 0 needs.
# shellcheck disable=SC2016
exec "$mpirun" --hostfile "$hostfile" --bind-to none --wdir / \
    sh -c 'cd -- "$0" 2>/dev/null; exec "$@"' "$PWD" "$python" -Pm distexec run "$@"
