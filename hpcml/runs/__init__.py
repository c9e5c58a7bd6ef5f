"""The one training loop, and the folder in which a run keeps its snapshots."""
