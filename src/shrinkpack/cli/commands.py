"""Each row of the table of commands becomes a Typer command, with its flags from the table of options."""

import inspect
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from shrinkpack import commands
from shrinkpack.cli.terminal import TerminalProgress, show
from shrinkpack.options import OPTIONS, flag, negated_flag, options_of, resolve
from shrinkpack.options.values import Tables


class _UntypedSwitches:
    """Typer writes `<bool>` after its own switches, such as --help, unless they have an empty metavar."""

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class Group(_UntypedSwitches, TyperGroup):
    """This is the application's own page of help."""


class _Command(_UntypedSwitches, TyperCommand):
    """A command's line of usage names its arguments as the manual does, without brackets."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if each.param_type_name == "argument")]


def register(app: typer.Typer, name: str, command: commands.Command) -> None:
    """Add a command to the application."""

    def invoke(**values: Any) -> None:
        arguments = {argument: values.pop(argument) for argument in command.arguments}
        paths = arguments.pop("paths", None) or []
        options = resolve(name, _keywords(values) | _source_and_out(name, paths))
        result = commands.run(*arguments.values(), options=options, progress=TerminalProgress(options.quiet))
        show(result, options)
        raise typer.Exit(0 if result.ok else 1)

    # Typer reads the parameters from the signature, and shows the panel of options that have none first.
    others = [option for option in options_of(name) if option not in command.usual]
    parameters = [
        *(_argument(argument, name) for argument in command.arguments),
        *(_option(option, panel=None) for option in command.usual),
        *(_option(option, panel=OPTIONS[option].group) for option in others),
    ]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    # The text describes the arguments, because Typer's panel for them would show their Python types.
    described = (f"{_metavar(argument, name)}: {help}" for argument, help in command.arguments.items())
    help = with_examples("\n\n".join([command.help, *described]), *(f"{name} {each}" for each in command.examples))
    app.command(name, cls=_Command, help=help)(invoke)


def with_examples(help: str, *examples: str) -> str:
    """Return a text of help with a paragraph of examples, whose backspace tells Typer to keep its lines."""
    return "\n".join([help, "", "\bExamples:", *(f"shrinkpack {example}" for example in examples)])


def _keywords(values: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, as the Python functions would get them."""
    keywords = {name: value for name, value in values.items() if value not in (None, [])}
    if labels := keywords.get("labels"):
        keywords["labels"] = Tables(labels) if len(labels) > 1 else labels[0]
    return keywords


def _source_and_out(command: str, paths: list[str]) -> dict[str, Any]:
    if command in OPTIONS["out"].commands and len(paths) > 1:
        return {"src": paths[:-1], "out": paths[-1]}
    return {"src": paths} if paths else {}


def _metavar(argument: str, command: str) -> str:
    if argument != "paths":
        return argument.upper()
    return "SRC... OUT" if command in OPTIONS["out"].commands else "SRC..."


def _argument(name: str, command: str) -> inspect.Parameter:
    info = typer.Argument(metavar=_metavar(name, command), hidden=True)
    if name != "paths":
        return _parameter(name, Annotated[str, info], inspect.Parameter.empty)
    return _parameter(name, Annotated[list[str] | None, info], None)


def _option(name: str, panel: str | None) -> inspect.Parameter:
    """Return a flag that defaults to None, so that it can be inherited or come from the config file."""
    option = OPTIONS[name]
    spelling = flag(name)
    if option.is_switch and option.remembered:
        spelling += f"/{negated_flag(name)}"
    words = getattr(option.parse, "words", None)
    info = typer.Option(
        spelling,
        metavar=option.metavar,
        help=option.description,
        show_default=False,
        rich_help_panel=panel,
        autocompletion=(lambda: list(words)) if words else None,
    )
    kind = bool if option.is_switch else list[str] if option.repeats else str
    return _parameter(name, Annotated[kind | None, info], None)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
