"""Batched resampling of any model that can be fitted with row weights."""
