# `make` trains again only when the pack has changed.

model.pt: data/manifest.json
	python train.py data $@

# Runs every time, and is quick with nothing to do. It then leaves the manifest, and so the model, alone.
data/manifest.json: FORCE
	shrinkpack pack raw data --size 32 --split val=0.1 --quiet

.PHONY: FORCE
