"""Latent Dirichlet allocation by collapsed Gibbs sampling. docs/lda.md has the method."""
