"""This part gathers what decoding notices about images and masks, and turns it into findings."""
