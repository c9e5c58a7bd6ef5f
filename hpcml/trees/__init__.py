"""Gradient-boosted trees on histograms, the same bit for bit on any ranks and threads."""
