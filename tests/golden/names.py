"""Lists the names that a program can use: in Python, on the command line and in the output of --json."""

import inspect

import typer

import shrinkpack
from shrinkpack.cli.app import app
from tests.golden import sources


def parameters(item):
    """Return the name, the kind and the default of each parameter, or nothing if `item` is not for calling."""
    is_class = inspect.isclass(item) and not issubclass(item, BaseException)
    if not (is_class or inspect.isfunction(item) or inspect.ismethod(item)):
        return []
    each = inspect.signature(item).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in each]


def listed(folder):
    """Return the parameters of every name, by its owner and itself, as in "Loader set_epoch" or "pack --size"."""
    source, pack = sources.images(folder, 6)["src"], folder / "pack"
    quietly = {"quiet": True, "workers": 1}
    results = {
        "scan": shrinkpack.scan(source, **quietly),
        "shrink": shrinkpack.shrink(source, folder / "small", size=8, **quietly),
        "pack": shrinkpack.pack(source, pack, size=8, **quietly),
        "verify": shrinkpack.verify(pack, **quietly),
        "info": shrinkpack.info(pack),
        "export": shrinkpack.export(pack, folder / "exported", **quietly),
        "preview": shrinkpack.preview(pack, folder / "sheet.png"),
        "pin": shrinkpack.pin(pack),
    }
    names = {f"{command}.json {key}": [] for command, result in results.items() for key in result.to_json()}

    root = typer.main.get_command(app)
    for name, command in {"shrinkpack": root, **root.commands}.items():
        flags = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        names |= {f"{name} {flag}": [] for flag in flags if flag.startswith("--")}

    for module in (shrinkpack, shrinkpack.augment):
        names |= {f"{module.__name__} {name}": parameters(getattr(module, name)) for name in module.__all__}

    loader = shrinkpack.Loader(pack, device="cpu")
    objects = {
        "Loader": loader,
        "PackDataset": loader.dataset,
        "combine": shrinkpack.combine(only=loader),
        "profile": shrinkpack.profile(loader),
    }
    for owner, item in objects.items():
        members = [member for member in dir(item) if not member.startswith("_")]
        names |= {f"{owner} {member}": parameters(getattr(item, member, None)) for member in members}
    return names
