"""shrinkpack pack"""

from shrinkpack import commands
from shrinkpack.cli.command import Command
from shrinkpack.report import summaries

COMMAND = Command(
    name="pack",
    help="Turn a source into .pt shards and a manifest, or bring a pack up to date.\n\n"
    "Only new and changed files are decoded. Options that are not given are inherited from the pack; "
    "switch one off with the value none.",
    examples=(
        "raw data --size 32 --split val=0.1",
        "raw data --labels labels.csv --group-by patient --size 64 --split val=0.2",
        "raw data --augment 'ColorJitter(0.3, 0.3)' --seed auto",
        "x.npy data --labels y.npy",
    ),
    arguments={"paths": "A tree, an archive, a pack or arrays, and then the folder of the pack. URLs work too."},
    run=commands.pack,
    render=summaries.of_pack,
)
