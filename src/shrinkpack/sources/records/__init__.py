"""Sources in which each image comes with its own columns: Parquet files, WebDataset tars and Hugging Face Datasets."""
