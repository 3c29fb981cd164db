"""shrinkpack shrink"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="shrink",
    help="Write the same tree with small images, which any tool can read.\n\n"
    "A second run does only what changed, and removes its own outputs whose sources are gone.",
    examples=(
        "raw small --size 32",
        "raw.zip small --size 224 --fit crop --format jpeg",
    ),
    arguments={"paths": "A tree or an archive of images, and then the folder to write. URLs work too."},
    run=commands.shrink,
    render=summaries.of_shrink,
)
