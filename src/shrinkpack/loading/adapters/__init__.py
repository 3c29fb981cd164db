"""What a Loader does differently for a trainer or a kind of device."""
