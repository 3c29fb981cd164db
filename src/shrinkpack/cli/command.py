"""Making a Typer command from the table of options."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from shrinkpack.cli.terminal import TerminalProgress, show
from shrinkpack.options import OPTIONS, Option, Options, flag, resolve


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    examples: tuple[str, ...]
    arguments: dict[str, str]  # the help of each; "paths" stands for SRC, and OUT if the command has one
    run: Callable[..., Any]  # takes the arguments other than "paths", the options and the progress
    render: Callable[[Any], Iterable[Any]]  # lines of text, or what Rich can print


def register(app: typer.Typer, command: Command) -> None:
    def invoke(**values: Any) -> None:
        arguments = {name: values.pop(name) for name in command.arguments}
        paths = _name_paths(arguments.pop("paths", None) or [], command.name)
        options = resolve(
            command.name, {name: None if value == [] else value for name, value in values.items()} | paths
        )
        result = command.run(*arguments.values(), options, TerminalProgress(options.quiet))
        show(result, command.render, options)
        raise typer.Exit(0 if result.ok else 1)

    parameters = [_argument(name, help, command.name) for name, help in command.arguments.items()]
    parameters += [
        _option(n, option) for n, option in OPTIONS.items() if option.group and command.name in option.commands
    ]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    examples = "\n\n".join(f"shrinkpack {command.name} {example}" for example in command.examples)
    app.command(command.name, help=command.help, epilog=f"Examples:\n\n{examples}")(invoke)


def _name_paths(paths: list[str], command: str) -> dict[str, Any]:
    if command in OPTIONS["out"].commands and len(paths) > 1:
        return {"src": paths[:-1], "out": paths[-1]}
    return {"src": paths} if paths else {}


def _argument(name: str, help: str, command: str) -> inspect.Parameter:
    if name != "paths":
        return _parameter(
            name, Annotated[str, typer.Argument(metavar=name.upper(), help=help)], inspect.Parameter.empty
        )
    metavar = "SRC OUT" if command in OPTIONS["out"].commands else "SRC"
    return _parameter(
        name, Annotated[list[str] | None, typer.Argument(metavar=metavar, help=help, show_default=False)], None
    )


def _option(name: str, option: Option) -> inspect.Parameter:
    """Every flag defaults to None, so that one that is not given can be inherited or come from the config file."""
    default = getattr(Options, name)
    is_shown = isinstance(default, str | int | float) and not isinstance(default, bool)
    help = f"{option.help} Default: {default}." if is_shown else option.help
    # A remembered switch needs a way to be switched off again.
    names = f"{flag(name)}/--no-{flag(name)[2:]}" if not option.metavar and option.remembered else flag(name)
    kind = bool if not option.metavar else list[str] if option.repeats else str
    info = typer.Option(
        names, metavar=option.metavar or None, help=help, rich_help_panel=option.group, show_default=False
    )
    return _parameter(name, Annotated[kind | None, info], None)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
