"""What the benchmarks share: options, measured processes, peer environments and reports."""
