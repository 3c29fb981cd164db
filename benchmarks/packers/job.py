"""What every packer is asked to do."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

_JPEG_SUFFIXES = (".jpg", ".jpeg")
_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_SAMPLES = 40


@dataclass(frozen=True)
class Job:
    source: Path
    out: Path
    size: int
    channels: int = 3
    deep: bool = False  # 16 bits a sample
    shortest_side: int = 0

    def __str__(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def parse(cls, text: str) -> "Job":
        fields = json.loads(text)
        return cls(**fields | {"source": Path(fields["source"]), "out": Path(fields["out"])})

    @cached_property
    def files(self) -> list[str]:
        """In ImageFolder's order."""
        return [
            os.path.join(folder, name)
            for folder, _, names in sorted(os.walk(self.source), key=lambda entry: entry[0].split(os.sep))
            for name in sorted(names)
            if name.lower().endswith(_SUFFIXES)
        ]

    @cached_property
    def labels(self) -> list[int]:
        classes: dict[str, int] = {}
        return [classes.setdefault(os.path.dirname(file), len(classes)) for file in self.files]

    def reduction(self, path: str) -> int:
        """How many times smaller to decode a file: a JPEG goes as far as leaves three times the target."""
        factors = (8, 4, 2) if path.lower().endswith(_JPEG_SUFFIXES) else ()
        return next((factor for factor in factors if self.shortest_side >= 3 * self.size * factor), 1)

    @property
    def sample_rows(self) -> list[int]:
        """The rows whose pixels are checked."""
        return list(range(0, len(self.files), max(1, len(self.files) // _SAMPLES)))

    @property
    def sample_file(self) -> Path:
        return self.out / "sample.npy"
