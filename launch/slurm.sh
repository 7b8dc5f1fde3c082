#!/bin/sh
#SBATCH --job-name=distexec
# Runs a model or a script with a rank for each task of a Slurm job. Activate distexec's environment, and then:
#   sbatch --nodes=2 --ntasks-per-node=8 launch/slurm.sh MODEL.py [flags of distexec run]
#   sbatch --nodes=2 --ntasks-per-node=8 launch/slurm.sh script FILE.py [ARGS]
set -eu
if [ $# -eq 0 ] || [ -z "${SLURM_JOB_ID-}" ]; then
    echo "usage: sbatch --nodes=N --ntasks-per-node=K $0 MODEL.py [flags of distexec run], or script FILE.py [ARGS]" >&2
    exit 2
fi
case $1 in run | script | doctor | calibrate | explain) ;; *) set -- run "$@" ;; esac
if ! python=$(python3 -Pc 'import sys, distexec; print(sys.executable)') || ! mpirun=$(command -v mpirun); then
    echo "found no distexec or no mpirun: activate their environment before sbatch" >&2
    exit 2
fi
# mpirun starts its helpers by srun. They need no plugin, and may share the CPUs of a shell's step.
export SLURM_MPI_TYPE=none SLURM_OVERLAP=1
# Both MPIs read the job's nodes and tasks from Slurm. Unlike srun, mpirun needs no plugin that fits the MPI library.
exec "$mpirun" --bind-to none "$python" -Pm distexec "$@"
