"""Shared numba parts. Nothing here knows of MPI, files or any learner."""
