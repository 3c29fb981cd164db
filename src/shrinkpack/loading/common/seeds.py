"""Every random number of a Loader comes from a seed that is derived here."""

import hashlib


def derive_seed(*parts: object) -> int:
    """Return one seed for several values. They are hashed, since in a sum seed 1 would repeat seed 0 an epoch early."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little") >> 1
