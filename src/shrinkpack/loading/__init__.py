"""This package reads packs for training. `pipeline.py` joins the stages, each of which has a folder."""
