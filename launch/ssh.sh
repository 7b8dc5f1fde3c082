#!/bin/sh
# Runs a model or a script on the hosts of a hostfile, with the active Python environment (or else .venv) and its mpirun.
# Start it on the first host. The others need ssh without a password, and that environment at the same path.
set -eu
if [ $# -lt 2 ] || [ ! -f "$1" ]; then
    echo "usage: $0 HOSTFILE MODEL.py [flags of distexec run], or script FILE.py [ARGS]; hostfiles/ has examples" >&2
    exit 2
fi
hostfile=$1
shift
case $1 in run | script | doctor | calibrate | explain) ;; *) set -- run "$@" ;; esac
find_python() {
    python=$(python3 -Pc 'import sys, distexec; print(sys.executable)' 2>/dev/null)
}
find_python || PATH="$(cd -P -- "$(dirname -- "$0")/.." >/dev/null && pwd)/.venv/bin:$PATH"
if ! find_python || ! mpirun=$(command -v mpirun); then
    echo "$0: found no distexec or no mpirun: activate their environment, or run launch/setup.sh" >&2
    exit 2
fi
# MPICH refuses a host that lacks the working folder, which only rank 0 needs. And unless a signal ended it, MPICH waits
# for ever for a rank that never started.
# shellcheck disable=SC2016
each_rank='
cd -- "$0" 2>/dev/null
"$1" -Pc "import importlib.util as u, sys; sys.exit(not u.find_spec(\"distexec\"))" && exec "$@"
echo "$(uname -n) has no distexec in $1: install it at the same path on every host" >&2
sleep 1
kill $$'
# By absolute paths, since a shell that ssh starts has no environment active.
exec "$mpirun" --hostfile "$hostfile" --bind-to none --wdir / sh -c "$each_rank" "$PWD" "$python" -Pm distexec "$@"
