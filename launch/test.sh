#!/bin/sh
# Runs the tests, those under MPI included. Arguments go to pytest, which starts in the project's folder.
set -eu
cd -P -- "$(dirname -- "$0")/.."
launch/setup.sh test
export PATH="$PWD/.venv/bin:$PATH"
exec python -m pytest "$@"
