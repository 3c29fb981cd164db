"""Train a tiny discriminator on random crops of two unpaired packs made with configs/crops.toml.

Run: python examples/gan_crops.py packs/real packs/fake
"""

import sys

import torch
from torch import nn

import shrinkpack


def crops(pack: str) -> shrinkpack.Loader:
    return shrinkpack.Loader(pack, batch_size=8, shuffle=True, augment="RandomCrop(256), RandomHorizontalFlip()")


def main(real_pack: str, fake_pack: str) -> None:
    real, fake = crops(real_pack), crops(fake_pack)
    critic = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 1)).to(real.device)
    optimizer = torch.optim.Adam(critic.parameters(), 0.01)
    for step, batch in enumerate(shrinkpack.combine(real=real, fake=fake)):  # the shorter one is cycled
        (reals,), (fakes,) = batch["real"], batch["fake"]
        loss = (critic(reals) - 1).square().mean() + critic(fakes).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: real {tuple(reals.shape)}, fake {tuple(fakes.shape)}, loss {loss.item():.3f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
