"""Dimension folding: moments, criteria, models and their result."""
