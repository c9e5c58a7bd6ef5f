#!/bin/bash
# Trains for as long as it takes, across time limits, preemptions and lost ranks.
#
# One rank a node, with all its cores as threads, unless you give a number of tasks:
#   sbatch --nodes=4 --exclusive slurm/train.sbatch lda train corpus.h5 -o run --topics 1000
# One rank a core:
#   sbatch --ntasks=64 slurm/train.sbatch trees train table.parquet -o run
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
if ((${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES} == SLURM_JOB_NUM_NODES)); then
    # The fewest CPUs on any node, from a list such as 72(x2),36.
    fewest=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d '(' -f 1 | sort -n | head -n 1)
    threads=${SLURM_CPUS_PER_TASK:-$fewest}
fi

# Slurm counts every requeue alike, so the job counts its failures in its comment.
requeue_after_failure() {
    local comment failures=0
    trap '' TERM # which the requeue brings, and which must not end the commands below
    comment=$(squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --format=%k | head -n 1)
    comment=${comment#(null)}
    if [[ $comment =~ (.*)hpcml-failures=([0-9]+)$ ]]; then
        comment=${BASH_REMATCH[1]} failures=${BASH_REMATCH[2]}
    else
        comment=${comment:+$comment }
    fi
    if ((failures >= max_failures)); then
        echo "The job has been restarted after $failures failures, and now gives up." >&2
        return
    fi
    # In this order, since a job that has timed out takes no comment. Where none is allowed at
    # all, every restart has to count.
    scontrol requeue "$SLURM_JOB_ID"
    scontrol update JobId="$SLURM_JOB_ID" Comment="${comment}hpcml-failures=$((failures + 1))" ||
        ((${SLURM_RESTART_COUNT:-0} < max_failures)) || scancel "$SLURM_JOB_ID"
}

# TERM means that Slurm is cancelling the job, preempting it and will requeue it by itself, or
# ending it at the time limit because a step was too long for USR1. The ranks get it too, and this
# shell must outlive their snapshot.
terminated=false
on_term() {
    trap '' TERM
    terminated=true
    if scontrol show job "$SLURM_JOB_ID" | grep -q Reason=TimeLimit; then
        requeue_after_failure
    fi
}
trap on_term TERM

# MPICH names its shared memory after the job and the step, and cannot start on what a killed step
# has left there. Steps are numbered from 0 again after a requeue, so use up the earlier numbers:
# one for the job, and up to four with which `hpcml doctor` tried srun's plugins.
for ((step = 0; step < 5 * ${SLURM_RESTART_COUNT:-0}; step++)); do
    srun --mpi=none --nodes=1 --ntasks=1 true
done
plugin=${SLURM_MPI_TYPE:-$(hpcml doctor --srun-mpi)} || exit

command=(hpcml "$@")
if [[ $1 == *.py ]]; then
    command=(env OMP_NUM_THREADS="${OMP_NUM_THREADS:-$threads}" python "$@")
elif [[ ${2:-} == train && " $* " != *" --threads"[\ =]* ]]; then
    command+=(--threads "$threads")
fi

# srun reports a signal in place of any exit status. So a rank that USR1 caught before it could
# handle it counts as stopped early, and one that srun ends after another rank's exit yields to that.
rank='trap : TERM USR1; "$@"; status=$?; exit $((status == 138 ? 75 : status == 143 ? 1 : status))'
srun --mpi="$plugin" --cpus-per-task="$threads" --kill-on-bad-exit --wait=0 \
    bash -c "$rank" rank "${command[@]}" &
step=$!
until wait $step; status=$?; ! kill -0 $step 2>/dev/null; do :; done

if ! $terminated && ((status == stopped_early || status == 138)); then
    scontrol requeue "$SLURM_JOB_ID"
elif ! $terminated && ((status > 128)); then  # a rank was killed, as after a stall
    requeue_after_failure
fi
exit $status
