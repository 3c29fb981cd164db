"""The file names that count as images. The decoder itself is chosen by content."""

from shrinkpack.imaging.decoders.table import DECODERS

IMAGE_EXTENSIONS = frozenset(extension for decoder in DECODERS for extension in decoder.extensions.split())
