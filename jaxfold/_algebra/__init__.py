"""Tensor and matrix algebra. Knows no statistics."""
