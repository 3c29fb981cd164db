"""Calls the kernels with random input, most of it nearly right. `make fuzz` runs this under the sanitizers.

python -m tests.kernels.fuzz SECONDS [SEED]

A call must either work or raise ValueError. One that works must fill its whole output, alike on any threads.
"""

import itertools
import random
import sys
import time
from collections import Counter

import numpy as np

from shrinkpack.kernels import native
from shrinkpack.kernels.codes import RGBX, Code
from shrinkpack.kernels.program import Conversion, Instruction

ITEM_BYTES = (1, 2, 4, 1, 2, 4, 8, 2, 2)
ARGUMENTS = {Code.CROP: 2, Code.RESIZE: 4, Code.WARP: 6, Code.TONE: 2, Code.SATURATE: 1, Code.HUE: 1, Code.ERASE: 5}
ARGUMENTS |= {Code.SOLARIZE: 1, Code.POSTERIZE: 4, Code.SHARPEN: 1, Code.KEEP: 1, Code.MIX: 1, Code.PERSPECTIVE: 9}
ARGUMENTS |= {Code.BLUR: 1, Code.ADD_NOISE: 3, Code.MEET: 1, Code.BLEND: 1, Code.PASTE: 4}
ARGUMENTS |= {Code.SCALE: 6, Code.WINDOW: 4, Code.LIFT: 2, Code.PERMUTE: 3}
ARGUMENTS |= {Code.CURVE: 3, Code.SHIFT_HSV: 3, Code.CLAHE: 1, Code.TILES: 14}
NEED_COLOUR = (Code.HUE, Code.PERMUTE, Code.SHIFT_HSV, Code.TO_LAB, Code.FROM_LAB)
WILD_WHOLE = (-1, 0, 1, 5, 99, 2**16 + 1, 2**21, 2**21 + 1, 2**31 - 1, -(2**31))
WILD_FLOATS = (np.nan, np.inf, -np.inf, 1e38, -1e38, 1e-45, -1, 0, 0.5, 2**21, 2**23 - 1, 1 - 2**23, 2**31)


class Case:
    """Each choice is spoilt with a small chance, which differs from case to case."""

    def __init__(self, seed):
        self.r, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.spoilt = self.r.choice([0, 0, 0.003, 0.03])

    def spoil(self, value, wild=WILD_WHOLE):
        return self.r.choice(wild) if self.r.random() < self.spoilt else value

    def side(self):
        return self.r.randint(1, self.r.choice([3, 9, 40, 140]))

    def memory(self, size):
        """Random bytes in an allocation of exactly their size, so that the sanitizer sees one byte too many."""
        size, start = max(size + self.spoil(0, (-4, -1, 1, 4, 8)), 0), self.spoil(0, (1, 2))
        return self.rng.integers(0, 256, size + start, np.uint8)[start:]

    def floats(self, values):
        values = np.array(values, np.float32).reshape(-1)
        if values.size and self.r.random() < 10 * self.spoilt:
            values[self.r.randrange(values.size)] = self.r.choice(WILD_FLOATS)
        return values[self.spoil(0, (1, 2)) :].copy()

    def per_channel(self, channels):
        return self.floats(self.rng.random(self.r.choice([1, channels])))

    def png(self):
        r = self.r
        height, width, bands, depth = layout = self.side(), self.side(), r.randint(1, 4), r.randint(1, 2)
        rows = self.rng.integers(0, 256, (height, 1 + width * bands * depth), np.uint8)
        rows[:, 0] = self.rng.integers(0, self.spoil(r.choice([3, 5]), (6, 256)), height)
        data = rows.reshape(-1)[: self.spoil(None, (-1, -99))]
        pieces = [piece.copy() for piece in np.split(data, np.sort(self.rng.integers(0, rows.size, r.randrange(5))))]
        size, options = height * width * bands * depth, ()
        if r.random() < 0.7:
            down, across, channels, wide = self.side(), self.side(), r.choice([1, min(bands, 3)]), r.random() < 0.2
            size = -(-height // down) * -(-width // across) * channels * (4 if wide else 1)
            table = self.memory(256**depth) if r.random() < 0.2 else None
            options = (self.spoil(down), self.spoil(across)), self.spoil(channels), wide, tuple(r.randbytes(3)), table
        layout = tuple(map(self.spoil, layout))
        return self.memory(size), lambda out, _: native.read_png(pieces, layout, out, *options)

    def crop(self):
        r, kind = self.r, self.r.choice([0, 1, RGBX])
        shape = 3 if kind == RGBX else r.choice([1, 3]), self.side(), self.side()
        top, left = (r.randrange(side) for side in shape[1:])
        box = top, left, r.randint(1, shape[1] - top), r.randint(1, shape[2] - left)
        corner, size = (r.randint(-20, 60), r.randint(-20, 60)), (self.side(), self.side())
        row = tuple(map(self.spoil, (*box, self.side(), self.side(), *corner, *size)))
        pixels = self.memory(shape[1] * shape[2] * (4 if kind == RGBX else shape[0] * ITEM_BYTES[kind]))
        arguments = pixels, self.spoil(kind), tuple(map(self.spoil, shape)), row, self.spoil(r.randrange(4))
        arguments += r.randrange(128), self.per_channel(shape[0])
        out = self.memory(shape[0] * size[0] * size[1] * (1 + (kind == 1)))
        return out, lambda out, _: native.resized_crop(native.pool(0), *arguments, out)

    def resample(self):
        shape, counts, tables = (self.side(), self.side(), self.r.randint(1, 4)), (self.side(), self.side()), []
        for side, count in zip(shape[1::-1], counts, strict=True):
            table = self.rng.integers(-(2**31), 2**31, (count, self.r.randint(2, 9)), np.int32)
            table[:, 0] = self.rng.integers(0, side, count)
            table[:, 1] = np.minimum(side - table[:, 0], table.shape[1] - 2)
            table[-1, :2] = tuple(map(self.spoil, table[-1, :2]))
            tables.append((table, self.spoil(table.shape[1])))
        arguments = self.memory(int(np.prod(shape))), tuple(map(self.spoil, shape)), *tables
        return self.memory(counts[0] * counts[1] * shape[2]), lambda out, _: native.resample(*arguments, out)

    def instruction(self, shape, count, code=None):
        """An instruction that fits a sample of this shape, and the shape that it leaves."""
        r, code = self.r, self.r.choice([each for each in Code if each != Code.TILES]) if code is None else code
        channels, height, width = after = shape
        rows = r.choice([1, count])
        arguments = self.rng.normal(0, r.choice([1, 30]), (rows, ARGUMENTS.get(code, 0)))
        if code in (Code.RESIZE, Code.SCALE, Code.ERASE, Code.PASTE):
            for axis, side in enumerate((height, width)):
                arguments[:, axis] = self.rng.integers(0, side, rows)
                arguments[:, axis + 2] = self.rng.integers(1, side + 1 - arguments[:, axis].astype(int))
        if code in (Code.CROP, Code.RESIZE):
            after = channels, self.side(), self.side()
        elif code in (Code.SCALE, Code.WINDOW):
            after = channels, self.side(), self.side()
            arguments[:, -2:] = after[1:]
        elif code == Code.TRANSPOSE:
            after = channels, width, height
        elif code == Code.GRAY:
            after = r.choice([1, 3]), height, width
        elif code == Code.MEET:
            arguments = -self.rng.integers(0, 2, (count, 1)) * (np.arange(count)[:, None] > 0)
        elif code == Code.TILES:
            arguments = self.rng.integers(-width, width + 1, (count, 14))
            arguments[:, 1], arguments[:, 2::3] = abs(arguments[:, 1]), 0
            arguments[1:, 2::3] = -self.rng.integers(0, 2, (count - 1, 4))
        elif code == Code.WARP and r.random() < 0.5:
            arguments[:, [1, 3]] = 0
        elif code == Code.ONE_HOT and shape == (1, 1, 1):
            after = 1, 1, self.side()
        elif code == Code.BLUR:
            arguments = abs(arguments)
        elif (code in NEED_COLOUR and channels != 3) or code == Code.ONE_HOT:
            return self.instruction(shape, count)
        when = self.memory(count) & 1 if after == shape and code != Code.MEET and r.random() < 0.5 else None
        stated = (1, r.randint(1, 9), r.randint(1, 9)) if code == Code.CLAHE else after
        stated = tuple(self.spoil(side, (-1, 0, 1, 300, 2**21 + 1)) for side in stated)
        settings = self.spoil(r.randrange(4)), r.randrange(4096), self.per_channel(channels), self.per_channel(channels)
        return Instruction(self.spoil(code), self.floats(arguments), stated, *settings, when), after

    def batch(self):
        r, count = self.r, self.r.choice([1, 3, 40])
        shape = after = (r.choice([1, 2, 3, 3]), self.side(), self.side()) if r.random() < 0.9 else (1, 1, 1)
        kind, out_kind = r.randrange(7), r.choice([0, 1, 2, 2, 2, 6, 7, 8])
        row_bytes = out_bytes = int(np.prod(shape)) * ITEM_BYTES[kind]
        lengths = [r.randrange(count + 1) for _ in range(r.randrange(3))] + [count]
        shards = tuple(self.memory(length * row_bytes) for length in lengths)
        rows = np.array([self.spoil(r.randrange(sum(lengths))) for _ in range(count)]) if r.random() < 0.8 else None
        steps, conversion = [], None
        if r.random() < 0.95:
            codes = [None] * r.randrange(5)
            if r.random() < 0.2:
                at = r.randint(0, len(codes))
                codes[at:at] = Code.MEET, r.choice([Code.BLEND, Code.PASTE])
            elif r.random() < 0.2:
                codes[:0] = Code.TILES, *[Code.WARP] * r.randrange(2)
            for code in codes:
                step, after = self.instruction(after, count, code)
                steps.append(step)
            shapes = [tuple(map(self.spoil, each)) for each in (shape, after)]
            scaling = self.spoil(r.randrange(3)), self.per_channel(after[0]), self.per_channel(after[0])
            conversion = Conversion(self.spoil(kind), shapes[0], self.spoil(out_kind), shapes[1], *scaling)
            conversion = conversion._replace(channels_last=r.random() < 0.3)
            out_bytes = int(np.prod(after)) * ITEM_BYTES[out_kind]
        first = r.choice([0, r.randrange(count)])
        arguments, start = (shards, self.spoil(row_bytes), rows, tuple(steps), conversion), self.spoil(first)

        def run(out, helpers):
            pool, program = native.pool(helpers), native.program(*arguments)
            native.submit(pool, program, start, out)
            native.submit(pool, program, start, out.copy())  # never finished: dropping the pool must stop it
            native.finish(pool)

        return self.memory((count - first) * out_bytes), run


def fuzz(seeds):
    """How many cases of each kind worked, and how many were refused."""
    outcomes = Counter()
    try:
        for seed in seeds:
            case, kind = Case(seed), ("png", "batch", "batch", "crop", "resample")[seed % 5]
            native.use(case.r.random() < 0.5)
            out, run = getattr(case, kind)()
            again = ~out
            try:
                run(out, 0)
            except ValueError:
                outcomes[kind, "refused"] += 1
            else:
                run(again, 2)
                assert np.array_equal(out, again), f"seed {seed} gave two results"
                outcomes[kind, "worked"] += 1
    finally:
        native.use(True)
    return outcomes


if __name__ == "__main__":
    end, first = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else random.randrange(2**32)
    print(f"Fuzzing {native.__file__} from seed {first}", flush=True)
    for (kind, outcome), count in sorted(
        fuzz(itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first))).items()
    ):
        print(f"{kind}: {count:,} {outcome}")
