"""This module holds the commands' argument parser, and makes a flag for each setting of a config."""

import argparse
import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from rnncore_jax.model.config import Settings
from rnncore_jax.model.fields import Field, choices, is_per_member, number_type, part_type
from rnncore_jax.text.display import one_line

Arguments = argparse.Namespace

BAD_INPUT = 2  # The exit status for a wrong flag or file, as in argparse.
_HELP_WIDTH = 104  # Columns of --help, whatever the terminal has.
_HELP_COLUMN = 37  # The furthest column at which a flag's description starts.
_HEADINGS = ("model", "input", "training", "speed", "output")  # Those whose settings get flags, in --help's order.
_TEXT_METAVARS = {"vectors": "FILE", "encoder": "NAME"}  # What --help calls a text setting's value, if not TEXT.


class Parser(argparse.ArgumentParser):
    """Parses flags as argparse does, but takes no abbreviations, and reports an error in one line."""

    def __init__(self, prog: str, description: str, **_styling: object) -> None:
        """Make a parser, and ignore `_styling`.

        Python 3.14 hands a subcommand its parent's colour setting there, which is the default anyway.
        """
        formatter = partial(argparse.HelpFormatter, max_help_position=_HELP_COLUMN, width=_HELP_WIDTH)
        # Abbreviations are off, since each would be a promise that no later flag begins the same way.
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        """Print the error in one line, without the usage, and exit."""
        self.exit(BAD_INPUT, f"{self.prog}: {one_line(message)} (see {self.prog} --help)\n")


def add_input_format(parser: Parser, formats: Iterable[str]) -> None:
    """Add the flags that say how to read the input: --input-format and --encoding."""
    names = list(formats)
    parser.add_argument("--input-format", choices=names, metavar="NAME", help=f"if not detected: {' '.join(names)}")
    parser.add_argument("--encoding", metavar="NAME", help="of the input, such as cp1252 (default: a guess)")


def add_import_flags(parser: Parser, presets: Iterable[str]) -> None:
    """Add the flags of the command that makes a model folder of a PyTorch state dict."""
    vocabulary_forms = "a word a line, JSON from word to id, or the exported model's folder"
    parser.add_argument("weights", metavar="WEIGHTS", help="a state dict: .safetensors or .pt")
    parser.add_argument("--vocab", required=True, metavar="PATH", help=vocabulary_forms)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--preset", choices=list(presets), help="if the state dict does not say")


def add_settings(parser: Parser, config: type[Settings]) -> None:
    """Add a flag for each setting of a config.

    A flag that is left out has no default in the arguments, so only given flags reach `fit` and override the preset.
    """
    groups = {name: parser.add_argument_group(name) for name in _HEADINGS}
    training = groups["training"]
    training.description = "A flag that takes several values takes one for each member, or those of a --sweep."
    for field in dataclasses.fields(config):
        only_in_python = part_type(field) and not choices(field)
        if field.metadata["heading"] in groups and not only_in_python:
            in_presets = any(preset.get(field.name) for preset in config.presets.values())
            _add_flag(groups[field.metadata["heading"]], field, may_be_on=bool(field.default) or in_presets)


def _add_flag(group: argparse._ArgumentGroup, field: Field, may_be_on: bool) -> None:
    """Add the flag of one setting. A switch that `may_be_on` without its flag gets a --no- form too."""
    flag = f"--{field.name.replace('_', '-')}"
    description = field.metadata["help"]
    if field.default is not None and field.type is not bool:
        description += f" ({field.default})"
    add = partial(group.add_argument, flag, default=argparse.SUPPRESS, help=description)

    if field.type is bool:
        add(action=argparse.BooleanOptionalAction if may_be_on else "store_true")
    elif choices(field):
        add(choices=choices(field))
    elif kind := number_type(field):
        add(type=kind, nargs="+" if is_per_member(field) else None, metavar="N" if kind is int else "X")
    else:
        add(metavar=_TEXT_METAVARS.get(field.name, "TEXT"))
