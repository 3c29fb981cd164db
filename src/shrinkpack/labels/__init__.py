"""The table of samples: facts about their labels, splits, groups and boxes, and how those are parsed and merged."""
