"""shrinkpack scan"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="scan",
    help="Say what a source holds, what is wrong with it, and how to pack it.\n\n"
    "It reads only headers, unless --deep is given.",
    examples=(
        "raw",
        "raw --size 32 --deep --html audit.html",
        "raw --deep --strict --findings bad.txt",
    ),
    arguments={"paths": "A tree, an archive, a pack or an array. URLs work too."},
    run=commands.scan,
    render=summaries.of_scan,
)
