#!/bin/bash
# Builds a corpus file, with one rank a core:
#   sbatch --ntasks=16 slurm/build-corpus.sbatch texts/ -o corpus.h5
#
# Submit it from a shell in which `hpcml` works. A build that is cut off starts again from nothing,
# and never leaves half a corpus file.
#SBATCH --job-name=hpcml-corpus
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

plugin=${SLURM_MPI_TYPE:-$(hpcml doctor --srun-mpi)}
srun --mpi="$plugin" --kill-on-bad-exit hpcml corpus build "$@"
