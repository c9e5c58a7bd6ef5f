#!/bin/bash
# Builds a corpus file, with one rank a core:
#   sbatch --ntasks=16 slurm/build-corpus.sbatch texts/ -o corpus.h5
#
# Submit it from a shell in which `hpcml` works. A build that is cut off starts again from nothing,
# and never leaves half a corpus file. So it gets no USR1 before the time limit, which would only
# repeat it: give it enough --time.
#SBATCH --job-name=hpcml-corpus
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A requeued job must not use its earlier steps' numbers again: train.sbatch says why.
for ((step = 0; step < 5 * ${SLURM_RESTART_COUNT:-0}; step++)); do
    srun --mpi=none --nodes=1 --ntasks=1 true
done
plugin=${SLURM_MPI_TYPE:-$(hpcml doctor --srun-mpi)} || exit
terminated=false
trap 'terminated=true' TERM
srun --mpi="$plugin" --kill-on-bad-exit hpcml corpus build "$@"
status=$?
if ! $terminated && ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
