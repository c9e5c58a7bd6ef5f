#!/bin/bash
# Trains for as long as it takes, across time limits, preemptions and lost ranks.
#
# One rank a core:
#   sbatch --ntasks=64 slurm/train.sbatch lda train corpus.h5 -o run --topics 1000
# One rank a node, with threads:
#   sbatch --nodes=4 --ntasks-per-node=1 --cpus-per-task=16 slurm/train.sbatch lda train ...
# A script of your own, with a GPU for each rank:
#   sbatch --ntasks=8 --gpus-per-task=1 slurm/train.sbatch examples/cnn.py --run run
#
# Submit it from a shell in which `hpcml` works. Options given to sbatch override those below.
#SBATCH --job-name=hpcml-train
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

stopped_early=75
max_failures=${HPCML_MAX_FAILURES:-5}
threads=${SLURM_CPUS_PER_TASK:-1}
plugin=${SLURM_MPI_TYPE:-$(hpcml doctor --srun-mpi)} || exit

# TERM means that Slurm is cancelling the job, or preempting it and will requeue it by itself.
# The ranks get it too, and this shell must outlive their snapshot.
terminated=false
trap 'terminated=true' TERM

# MPICH names its shared memory after the job and the step, and cannot start on what a killed step
# has left there. Steps are numbered from 0 again after a requeue, so use up the earlier numbers.
for ((restart = 0; restart < ${SLURM_RESTART_COUNT:-0}; restart++)); do
    srun --mpi=none --nodes=1 --ntasks=1 true
done

command=(hpcml "$@" --threads "$threads")
if [[ $1 == *.py ]]; then
    command=(env OMP_NUM_THREADS="$threads" python "$@")
fi
srun --mpi="$plugin" --cpus-per-task="$threads" --kill-on-bad-exit --wait=0 "${command[@]}"
status=$?

# A status above 128 is a rank that was killed, as after a stall. That may be no accident, so
# the job gives up once it has been restarted max_failures times.
if ! $terminated && ((status == stopped_early || (status > 128 && ${SLURM_RESTART_COUNT:-0} < max_failures))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
