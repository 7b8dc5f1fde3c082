#!/bin/sh
# Runs the tests, those under MPI included. Arguments go to pytest, which starts in the project's folder.
# Two run at a time, unless -n says otherwise.
# With --openmpi first, they run on Open MPI in place of MPICH.
set -eu
cd -P -- "$(dirname -- "$0")/.."
if [ "${1-}" = --openmpi ]; then
    shift
    launch/setup.sh openmpi test
    export PATH="$PWD/.venv-openmpi/bin:$PATH"
else
    launch/setup.sh test
    export PATH="$PWD/.venv/bin:$PATH"
fi
exec python -m pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder "$@"
