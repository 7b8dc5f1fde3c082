#!/bin/sh
# Makes .venv, with distexec, MPICH and the extras named as arguments. Does nothing if that is up to date.
# If the first is openmpi, it makes .venv-openmpi with Open MPI instead. PYTHON names the interpreter to make it from.
set -eu
cd -P -- "$(dirname -- "$0")/.."
if [ "${1-}" = openmpi ]; then
    venv=.venv-openmpi
else
    venv=.venv
    set -- mpich "$@"
fi
wanted=$(pwd; cksum <pyproject.toml)

is_installed() {
    for extra; do
        [ "$(cat "$venv/installed-$extra" 2>/dev/null)" = "$wanted" ] || return 1
    done
}

find_python() {
    for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    echo "distexec needs Python 3.11 or later, with venv (on Debian, python3-venv); PYTHON names one" >&2
    exit 2
}

if [ -x "$venv/bin/python" ] && is_installed "$@"; then
    exit 0
fi
# pip is the last thing that venv makes, and its script stops working if the folder is moved.
if ! "$venv/bin/pip" --version >/dev/null 2>&1; then
    find_python
    "$python" -m venv --clear "$venv"
fi
extras=$(IFS=,; echo "$*")
echo "Installing distexec[$extras] in $PWD/$venv" >&2
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$extras]" </dev/null >&2
# As pip does for any other installation. Where Python may not write bytecode, each rank would compile it at each start.
"$venv/bin/python" -m compileall -q distexec >&2
for extra; do # last, so that an interrupted installation is taken up again
    echo "$wanted" >"$venv/installed-$extra"
done
