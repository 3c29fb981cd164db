"""The format: manifest, shards, generations and the places that hold them."""
