"""The engine for users' own algorithms: a table to build on, and a plug-in for training loops."""
