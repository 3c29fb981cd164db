"""What decoding notices about images and masks, gathered into findings."""
