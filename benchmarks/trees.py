"""Generated class-folder trees, written once under the work folder and reused."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from benchmarks import pictures

CLASSES = 10


@lru_cache(maxsize=1)
def _tiny_sheet(sheet: int) -> list[bytes]:
    return pictures.tiny_jpegs(sheet)


def _tiny_jpeg(index: int) -> bytes:
    sheet, tile = divmod(index, 1024)
    return _tiny_sheet(sheet)[tile]


@dataclass(frozen=True)
class Kind:
    """A family of images. Its files are drawn once into a pool, and a tree of any size is hard links into the pool."""

    name: str
    title: str
    suffix: str
    channels: int
    draw: Callable[[int], bytes]
    distinct: int  # a larger tree repeats images

    def tree(self, work: Path, count: int) -> Path:
        root = work / "data" / f"{self.name}-{count}"
        if root.exists():
            return root
        print(f"Generating {count:,} images: {self.title}", file=sys.stderr)
        partial = root.with_suffix(".partial")
        for label in range(min(CLASSES, count)):
            (partial / f"class{label}").mkdir(parents=True, exist_ok=True)
        for index in range(count):
            link = f"{partial}/class{index % CLASSES}/{index:07}{self.suffix}"
            if not os.path.exists(link):
                os.link(self._drawn(work, index % self.distinct), link)
        return partial.rename(root)

    def describe(self, count: int) -> str:
        repeats = f" (hard links to {self.distinct:,} distinct files)" if count > self.distinct else ""
        return f"{count:,} {self.title}{repeats}"

    def _drawn(self, work: Path, index: int) -> Path:
        path = work / f"data/pool/{self.name}/{index // 10_000}/{index}{self.suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_bytes(self.draw(index))
            partial.rename(path)
        return path


GRAY = Kind("gray", "gray 1000x1000 PNG", ".png", 1, pictures.gray_png, 10_000)
RGB = Kind("rgb", "colour 1000x1000 PNG", ".png", 3, pictures.colour_png, 1_000)
JPEG = Kind("jpeg", "colour 1000x1000 JPEG", ".jpg", 3, pictures.colour_jpeg, 5_000)
PHOTO = Kind("photo", "drawn photos of about 500x375", ".jpg", 3, pictures.photo, 4_000)
SCENE = Kind("scene", "drawn photos of 640x480", ".jpg", 3, pictures.scene, 512)
DEEP = Kind("deep", "16-bit gray 1000x1000 PNG", ".png", 1, pictures.deep_png, 2_000)
WIDE = Kind("wide", "colour 1040x1920 PNG", ".png", 3, pictures.wide_png, 200)
TINY = Kind("tiny", "colour 32x32 JPEG", ".jpg", 3, _tiny_jpeg, 1_000_000)
