"""Rows of features and labels, for the learners that take tables."""
