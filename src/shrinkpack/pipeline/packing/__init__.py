"""The pack command, from the check for nothing to do to the published generation."""
