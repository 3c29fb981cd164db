"""These adapters let a Loader stand in for a DataLoader, in scripts and in trainers."""
