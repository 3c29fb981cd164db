"""shrinkpack pin"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="pin",
    help="Keep a generation from being pruned, for a reader that opens it by number.",
    examples=(
        "data",
        "data --generation 3 --remove",
    ),
    arguments={"pack": "The folder or URL of a pack."},
    run=commands.pin,
    render=summaries.of_pin,
)
