"""shrinkpack info"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="info",
    help="Describe a pack: its splits, classes, statistics, recipe and generations.",
    examples=(
        "data",
        "data --json",
    ),
    arguments={"pack": "The folder or URL of a pack."},
    run=commands.info,
    render=summaries.of_info,
)
