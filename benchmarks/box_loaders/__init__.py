"""The peers of the detection benchmark. Each reads a set in YOLO's layout, and gives uint8 batches with their boxes."""

SIDE, BATCH, CLASSES = 640, 16, 80
