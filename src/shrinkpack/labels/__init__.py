"""From tables, lists and names to each sample's label, split and group, for any source."""
