"""Writes what a model found in still pictures as labels."""

from rtyolo.datasets.write.labels import Labels

__all__ = ["Labels"]
