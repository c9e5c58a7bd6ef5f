"""What the scikit-learn classes of all learners share."""
