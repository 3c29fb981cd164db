"""One file format a module, each with an `open_image` function. `table.py` lists them."""
