"""This stage draws the random parameters of each sample's augmentation."""
