"""Everything that passes between ranks. No other package imports mpi4py."""
