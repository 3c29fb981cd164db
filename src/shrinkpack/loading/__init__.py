"""Reading packs for training: PackDataset, Loader, and what they are made of."""
