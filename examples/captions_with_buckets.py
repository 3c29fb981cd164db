"""Train a tiny denoiser that reads captions, on photos that keep their shapes.

Pack photos that each have a .txt file beside them, and run:

    shrinkpack pack photos data --column txt --size 256 --fit short --filter lanczos --encode jpeg
    python examples/captions_with_buckets.py data/ txt
"""

import random
import sys
import zlib

import torch
from torch import nn

import shrinkpack

BUCKETS = [(64, 64), (56, 72), (72, 56)]
WORDS = 4096


def tokens(caption: str | list[str]) -> torch.Tensor:
    """A sample may have several captions, as COCO's do."""
    text = caption if isinstance(caption, str) else random.choice(caption)
    return torch.tensor([zlib.crc32(word.encode()) % WORDS for word in text.lower().split()] or [0])


def main(pack: str, column: str) -> None:
    loader = shrinkpack.Loader(
        pack, batch_size=8, shuffle=True, buckets=BUCKETS, normalize=(0.5, 0.5), fields=("image", column)
    )
    channels = loader.dataset.fields["image"].shape[0]
    words, first, last = nn.Embedding(WORDS, 32), nn.Conv2d(channels, 32, 5, 1, 2), nn.Conv2d(32, channels, 3, 1, 1)
    optimizer = torch.optim.Adam(nn.ModuleList([words, first, last]).to(loader.device).parameters(), 0.005)
    for epoch in range(5):
        shapes = set()
        for images, captions in loader:  # each batch has the shape of one bucket
            meanings = torch.stack([words(tokens(caption).to(loader.device)).mean(0) for caption in captions])
            noise = torch.randn_like(images)
            guess = last((first(images + noise) + meanings[:, :, None, None]).relu())
            loss = nn.functional.mse_loss(guess, noise)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            shapes.add(tuple(images.shape[2:]))
        print(f"epoch {epoch}: loss {loss.item():.3f}, shapes {sorted(shapes)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
