"""A Lightning DataModule for a pack that has train and val splits.

Run: python examples/lightning_datamodule.py data/

Lightning saves the train loader's position in its checkpoints, so `ckpt_path=` resumes in the middle of an epoch.
"""

import argparse

import lightning
import torch
from torch import nn

import shrinkpack


class PackDataModule(lightning.LightningDataModule):
    """The loaders divide the data among the ranks themselves, so they need no sampler and no workers."""

    def __init__(self, pack: str, batch_size: int = 64) -> None:
        super().__init__()
        self.pack = pack
        self.batch_size = batch_size

    def train_dataloader(self) -> shrinkpack.Loader:
        return self._loader("train", shuffle=True, augment="RandomHorizontalFlip(), ColorJitter(0.3, 0.3)")

    def val_dataloader(self) -> shrinkpack.Loader:
        return self._loader("val")

    def _loader(self, split: str, **options) -> shrinkpack.Loader:
        device = self.trainer.strategy.root_device
        return shrinkpack.Loader(self.pack, split, self.batch_size, normalize=True, device=device, **options)


class Classifier(lightning.LightningModule):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(channels, 16, 3, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(16 * 4 * 4, classes),
        )

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels)

    def validation_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.network(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    val = shrinkpack.PackDataset(arguments.pack, "val")
    trainer = lightning.Trainer(max_epochs=arguments.epochs, logger=False, enable_checkpointing=False)
    trainer.fit(Classifier(val.fields["image"].shape[0], len(val.classes)), datamodule=PackDataModule(arguments.pack))
    trainer.print(f"accuracy {trainer.callback_metrics['accuracy']:.0%} on {len(val)} samples")


if __name__ == "__main__":
    main()
