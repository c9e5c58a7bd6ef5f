"""Text in, divided over the ranks; the corpus file; results out."""
