"""The `verify` command checks the files of a pack, its source, and its batches on a device."""
