#!/bin/bash
# Makes the papers' figures at their own scale on one node, across time limits and preemptions.
#
#   for name in nytimes pubmed text8 analogies; do hpcml data fetch $name -o data; done
#   sbatch --ntasks=24 slurm/reproduce.sbatch -o nytimes
#   sbatch --ntasks=24 slurm/reproduce.sbatch -o pubmed --corpus pubmed 1 2 3
#
# Submit it from a shell in which `hpcml` and `mpirun` work. It reads the corpora from ./data, and
# tries to download those that are missing. A requeued job skips what has been measured.
#SBATCH --job-name=hpcml-reproduce
#SBATCH --time=24:00:00
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
hpcml reproduce --scale paper --data data "$@" &
wait $!
