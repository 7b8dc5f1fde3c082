#!/bin/sh
# Runs a model or a script on this machine, with a rank for each usable core, or RANKS of them.
set -eu
if [ $# -eq 0 ]; then
    echo "usage: $0 MODEL.py [flags of distexec run], or $0 script FILE.py [ARGS]" >&2
    exit 2
fi
case $1 in run | script | doctor | calibrate | explain) ;; *) set -- run "$@" ;; esac
root=$(cd -P -- "$(dirname -- "$0")/.." >/dev/null && pwd)
"$root/launch/setup.sh"
export PATH="$root/.venv/bin:$PATH"
ranks=${RANKS:-$(python -Pc 'from distexec.ops.cores import usable_cores; print(len(usable_cores()))')}
# In a job of Slurm's, mpirun starts its helpers by srun. They need no plugin, and may share the CPUs of a shell's step.
export SLURM_MPI_TYPE=none SLURM_OVERLAP=1
exec mpirun -n "$ranks" python -Pm distexec "$@"
