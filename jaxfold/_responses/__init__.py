"""Tensor responses: the tensor normal and tensor mixed effects models."""
