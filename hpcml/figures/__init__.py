"""The papers' figures, from hpcml's own runs. Each is a module, and `kit` has what they share.

A module's docstring gives the figure's title and its method. `measure(lab)` yields its lines for
one seed, and `judge(curves)` holds all seeds' mean against the papers' claims.
"""

NAMES = (
    "sweep-time",
    "convergence",
    "scaling",
    "peers",
    "synchronisation",
    "stores",
    "model-scheduling",
    "consistency",
    "pair-histogram",
    "word-traffic",
    "tree-partitions",
    "speed-up",
    "billions",
)
