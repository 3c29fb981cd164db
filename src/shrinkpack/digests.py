"""Packs hold digests of plain values, so the text that is hashed must never change.

That text is in Python's notation, but no class is asked for its repr: a rename or a new attribute would then make
every user's next `pack` decode everything again. A record is written out by its caller, with `record`.
"""

from hashlib import blake2b

KEY_BYTES = 16


class _Text(str):
    """This text is already written out."""


def record(name: str, /, **values: object) -> _Text:
    """Return the text of a record for a digest. Its names are fixed, whatever the record's class is called."""
    return _Text(f"{name}({', '.join(f'{key}={written(value)}' for key, value in values.items())})")


def written(value: object) -> str:
    """Return the text of None, a number, text, bytes, a `record`, or a tuple, list or dict of those."""
    if isinstance(value, _Text):
        return value
    if value is None or isinstance(value, str | int | float | bytes):
        return repr(value)
    if type(value) is list:
        if set(map(type, value)) <= {str, type(None)}:  # a shard's ids, for which this is many times quicker
            return repr(value)
        return f"[{', '.join(map(written, value))}]"
    if type(value) is tuple:
        items = ", ".join(map(written, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if type(value) is dict:
        return f"{{{', '.join(f'{written(key)}: {written(item)}' for key, item in value.items())}}}"
    raise TypeError(f"A {type(value).__name__} has no fixed text. Write it out with record().")


def digest(*parts: object) -> str:
    return blake2b(written(parts).encode(), digest_size=KEY_BYTES).hexdigest()
