"""Albumentations' pipelines are translated here, starting in pipelines.py. The library itself is never imported."""
