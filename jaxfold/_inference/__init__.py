"""Choosing dims, testing hypotheses and asymptotic covariances, for folding models."""
