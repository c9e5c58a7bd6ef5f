"""Using a trained model: inference, scores and the report."""
