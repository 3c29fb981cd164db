"""The formats of boxes and keypoints. Each reads bytes, and knows nothing of the images."""
