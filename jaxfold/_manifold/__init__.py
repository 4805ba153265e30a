"""Optimisation on a product of Grassmannians. Knows no statistics."""
