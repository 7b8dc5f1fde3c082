#!/bin/sh
# Runs a model on this machine, with a rank for each usable core, or RANKS of them.
set -eu
if [ $# -eq 0 ]; then
    echo "usage: $0 MODEL.py [flags of distexec run]" >&2
    exit 2
fi
root=$(cd -P -- "$(dirname -- "$0")/.." >/dev/null && pwd)
"$root/launch/setup.sh"
export PATH="$root/.venv/bin:$PATH"
ranks=${RANKS:-$(python -Pc 'from distexec.ops.cores import usable_cores; print(len(usable_cores()))')}
exec mpirun -n "$ranks" python -Pm distexec run "$@"
