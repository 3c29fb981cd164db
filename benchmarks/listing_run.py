"""Lists and labels one tree, in a process of its own, and prints the samples and the processor time that it took.

It uses only names that 1.2.0 has too, so that `scale --against` can run it on that source.
"""

import gc
import json
import sys
import time

from shrinkpack.options import resolve
from shrinkpack.sources import build_inventory

if __name__ == "__main__":
    gc.set_threshold(200_000)  # Every command sets this.
    options = resolve("scan", dict(zip(("src", "labels"), sys.argv[1:], strict=False)))
    start = time.process_time()
    inventory = build_inventory(options)
    print(json.dumps([len(inventory.samples), time.process_time() - start]))
