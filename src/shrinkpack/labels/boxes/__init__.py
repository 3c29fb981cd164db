"""This package parses the formats of boxes and keypoints, from bytes alone and without the images."""
