"""The table of commands, and how each becomes a Typer command with its flags from the table of options."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from shrinkpack import commands
from shrinkpack.cli import summaries
from shrinkpack.cli.help import flags_of, option_sections, options_of, write_page
from shrinkpack.cli.terminal import TerminalProgress, show
from shrinkpack.options import OPTIONS, Option, resolve
from shrinkpack.options.values import Tables


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    examples: tuple[str, ...]
    arguments: dict[str, str]  # the help of each; "paths" stands for SRC, and OUT if the command has one
    render: Callable[[Any], Iterable[Any]]  # lines of text, or what Rich can print
    usual: tuple[str, ...] = ()  # the options that its help leads with


_SOURCES = "One or more folders, archives, Parquet files, WebDataset tars, packs or arrays, by path, pattern or URL"
_PACK = "The folder or URL of a pack."

COMMANDS = (
    Command(
        name="scan",
        help="Say what a source holds, what is wrong with it, and how to pack it.\n\n"
        "It reads only headers, unless --deep is given.",
        examples=(
            "raw",
            "raw --size 32 --deep --html audit.html",
            "raw --deep --strict --findings bad.txt",
        ),
        arguments={"paths": _SOURCES + "."},
        render=summaries.of_scan,
        usual=("size", "labels", "deep", "html"),
    ),
    Command(
        name="shrink",
        help="Write the same tree with small images, which any tool can read.\n\n"
        "A second run does only what changed, and removes its own outputs whose sources are gone.",
        examples=("raw small --size 32", "raw.zip small --size 224 --fit crop --format jpeg"),
        arguments={"paths": "One or more folders, archives or Parquet files of images, and then the folder to write."},
        render=summaries.of_shrink,
        usual=("size", "fit", "format", "on_error"),
    ),
    Command(
        name="pack",
        help="Turn a source into .pt shards and a manifest, or bring a pack up to date.\n\n"
        "Only new and changed files are decoded. The pack remembers its options, so a later run needs none. "
        "To switch one off, give it the value none.",
        examples=(
            "raw data --size 32 --split val=0.1",
            "raw data --labels labels.csv --group-by patient --size 64 --split val=0.2",
            "photos data --size 256 --fit short --filter lanczos --encode jpeg",
            "raw data --augment 'ColorJitter(0.3, 0.3)' --seed auto",
            "x.npy data --labels y.npy",
        ),
        arguments={"paths": _SOURCES + ", and then the folder of the pack."},
        render=summaries.of_pack,
        usual=("size", "fit", "encode", "split", "labels", "on_error", "dry_run"),
    ),
    Command(
        name="verify",
        help="Check the manifest, and the checksum, shapes, counts and labels of every shard.",
        examples=("data", "data --source raw", "data --device cuda"),
        arguments={"pack": _PACK},
        render=summaries.of_verify,
    ),
    Command(
        name="info",
        help="Describe a pack: its splits, classes, statistics, recipe and generations.",
        examples=("data", "data --json"),
        arguments={"pack": _PACK},
        render=summaries.of_info,
    ),
    Command(
        name="preview",
        help="Write a labelled contact sheet. With --augment, it shows what the network will see.",
        examples=(
            "data sheet.png",
            "data sheet.png --augment 'RandomCrop(32, padding=4), ColorJitter(0.3, 0.3)' --copies 3",
        ),
        arguments={"pack": _PACK, "file": "The picture to write, such as sheet.png."},
        render=summaries.of_preview,
    ),
    Command(
        name="ls",
        help="List the samples of a pack, one a line: id, split, label, group and any columns, separated by tabs.",
        examples=("data | head", "data --from-split val | cut -f1", "data --json"),
        arguments={"pack": _PACK},
        render=summaries.of_ls,
    ),
    Command(
        name="export",
        help="Write the samples of a pack as image files with a table, which pack turns back into the same samples.",
        examples=("data images", "data val-images --from-split val"),
        arguments={"pack": _PACK, "out": "The folder or URL to write."},
        render=summaries.of_export,
    ),
    Command(
        name="pin",
        help="Keep a generation from being pruned, for a reader that opens it by number.",
        examples=("data", "data --generation 3 --remove"),
        arguments={"pack": _PACK},
        render=summaries.of_pin,
    ),
)


def register(app: typer.Typer, command: Command) -> None:
    def invoke(**values: Any) -> None:
        arguments = {name: values.pop(name) for name in command.arguments}
        paths = _name_paths(arguments.pop("paths", None) or [], command.name)
        if labels := values.get("labels"):
            values["labels"] = Tables(labels) if len(labels) > 1 else labels[0]
        options = resolve(
            command.name, {name: None if value == [] else value for name, value in values.items()} | paths
        )
        result = commands.run(*arguments.values(), options=options, progress=TerminalProgress(options.quiet))
        show(result, command.render, options)
        raise typer.Exit(0 if result.ok else 1)

    class WithHelp(TyperCommand):
        def format_help(self, ctx: Any, formatter: Any) -> None:
            arguments = [(_metavar(name, command.name), help) for name, help in command.arguments.items()]
            usage = " ".join([command.name, *(name for name, _ in arguments), "[OPTIONS]"])
            examples = [f"{command.name} {example}" for example in command.examples]
            sections = {"Arguments": arguments, **option_sections(command.name, command.usual)}
            write_page(formatter, usage, command.help, examples, sections)

    parameters = [_argument(name, command.name) for name in command.arguments]
    parameters += [_option(name, option) for name, option in options_of(command.name).items()]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(command.name, cls=WithHelp, help=command.help)(invoke)


def _name_paths(paths: list[str], command: str) -> dict[str, Any]:
    if command in OPTIONS["out"].commands and len(paths) > 1:
        return {"src": paths[:-1], "out": paths[-1]}
    return {"src": paths} if paths else {}


def _metavar(argument: str, command: str) -> str:
    if argument != "paths":
        return argument.upper()
    return "SRC... OUT" if command in OPTIONS["out"].commands else "SRC..."


def _argument(name: str, command: str) -> inspect.Parameter:
    info = typer.Argument(metavar=_metavar(name, command))
    if name == "paths":  # a config file may give them
        return _parameter(name, Annotated[list[str] | None, info], None)
    return _parameter(name, Annotated[str, info], inspect.Parameter.empty)


def _option(name: str, option: Option) -> inspect.Parameter:
    """Every flag defaults to None, so that one that is not given can be inherited or come from the config file."""
    kind = bool if not option.metavar else list[str] if option.repeats else str
    words = list(getattr(option.parse, "words", ()))
    info = typer.Option("/".join(flags_of(name)), help=option.help, autocompletion=(lambda: words) if words else None)
    return _parameter(name, Annotated[kind | None, info], None)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
