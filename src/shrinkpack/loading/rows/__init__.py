"""Where the rows lie: mapped, in memory, on the device, or at a URL."""
