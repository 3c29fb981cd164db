"""This package reads the sources in which each image comes with its columns: Parquet files, WebDataset tars and hub
Datasets.
"""
