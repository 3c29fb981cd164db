"""shrinkpack verify"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="verify",
    help="Check the manifest, and the checksum, shapes, counts and labels of every shard.",
    examples=(
        "data",
        "data --source raw",
    ),
    arguments={"pack": "The folder or URL of a pack."},
    run=commands.verify,
    render=summaries.of_verify,
)
