#!/bin/sh
#SBATCH --job-name=distexec
# Runs a model with a rank for each task of a Slurm job. Activate the environment with distexec and its MPI, and then:
#   sbatch --nodes=2 --ntasks-per-node=8 launch/slurm.sh MODEL.py [flags of distexec run]
set -eu
if [ $# -eq 0 ] || [ -z "${SLURM_JOB_ID-}" ]; then
    echo "usage: sbatch --nodes=N --ntasks-per-node=K $0 MODEL.py [flags of distexec run]" >&2
    exit 2
fi
if ! python=$(python3 -Pc 'import sys, distexec; print(sys.executable)') || ! mpirun=$(command -v mpirun); then
    echo "found no distexec or no mpirun: activate their environment before sbatch" >&2
    exit 2
fi
# Both MPIs read the job's nodes and tasks from Slurm. Unlike srun, mpirun needs no plugin that fits the MPI library.
exec "$mpirun" --bind-to none "$python" -Pm distexec run "$@"
