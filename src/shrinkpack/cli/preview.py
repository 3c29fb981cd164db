"""shrinkpack preview"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="preview",
    help="Write a labelled contact sheet. With --augment, it shows what the network will see.",
    examples=(
        "data sheet.png",
        "data sheet.png --augment 'RandomCrop(32, padding=4), ColorJitter(0.3, 0.3)' --copies 3",
    ),
    arguments={"pack": "The folder or URL of a pack.", "file": "The picture to write, such as sheet.png."},
    run=commands.preview,
    render=summaries.of_preview,
)
