"""The commands of both models that train: `train`, `cross-validate` and `distil`."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax

from rnncore_jax.cli.flags import Arguments, Parser, add_input_format, add_settings
from rnncore_jax.cli.package import Package
from rnncore_jax.cli.program import Program
from rnncore_jax.cli.terminal import print_scores
from rnncore_jax.errors import InputError
from rnncore_jax.text.files import read_lines
from rnncore_jax.text.records import parse_json
from rnncore_jax.train.hosts import is_first_host, together
from rnncore_jax.train.sweeps import SWEEPS


def add_training_commands(program: Program, package: Package) -> None:
    train = program.command("train", "train a model, or resume its run", partial(_train, package))
    train.usage = "%(prog)s --train PATH... [--dev PATH...] --out DIR [options]"
    train.add_argument("--train", nargs="+", required=True, metavar="PATH", help="files or folders")
    _add_run_flags(train, package)

    folds = program.command("cross-validate", "train all folds in one run", partial(_cross_validate, package))
    folds.usage = "%(prog)s --train PATH... [--folds N] [options]"
    folds.add_argument("--train", nargs="+", required=True, metavar="PATH", help="files or folders")
    folds.add_argument("--folds", type=int, default=5, metavar="N", help="each gets --members members (%(default)s)")
    folds.add_argument("--json", action="store_true", help="print one JSON object of fractions")
    _add_run_flags(folds, package, needs_out=False)

    distil = program.command("distil", "train a model on a teacher's labels", partial(_distil, package))
    distil.usage = "%(prog)s --teacher DIR --unlabelled PATH... [--dev PATH...] --out DIR [options]"
    distil.add_argument("--teacher", required=True, metavar="DIR", help="folder or hf://USER/NAME")
    distil.add_argument("--unlabelled", nargs="+", required=True, metavar="PATH", help="for the teacher to label")
    distil.add_argument("--train", nargs="+", metavar="PATH", help="more examples, which keep their own labels")
    _add_run_flags(distil, package)


def _add_run_flags(parser: Parser, package: Package, needs_out: bool = True) -> None:
    parser.add_argument("--dev", nargs="+", metavar="PATH", help="picks the best epoch, and stops early")
    parser.add_argument("--out", required=needs_out, metavar="DIR", help="for the model and its checkpoints")
    parser.add_argument("--preset", choices=package.presets, default="default", help="flags override it")
    parser.add_argument("--init-from", metavar="DIR", help="start from this model")
    parser.add_argument("--sweep", choices=SWEEPS, help="combine the flags' values, or draw between two")
    parser.add_argument("--example-weights", type=Path, metavar="FILE", help="JSON: [examples] or [members][examples]")
    parser.add_argument("--distributed", nargs="*", metavar="X", help="many hosts: HOST:PORT COUNT RANK, or detect")
    add_input_format(parser, package.formats)
    add_settings(parser, package.model.config_type)


def _train(package: Package, args: Arguments) -> None:
    train, keywords = _start(package, args)
    package.fit(train, **keywords)


def _cross_validate(package: Package, args: Arguments) -> None:
    train, keywords = _start(package, args)
    scores = package.cross_validate(train, args.folds, **keywords)
    if is_first_host():
        print_scores(scores, args.json)


def _distil(package: Package, args: Arguments) -> None:
    labelled, keywords = _start(package, args)
    with together():
        teacher = package.model.load(args.teacher)
        unlabelled = package.read_unlabelled(args.unlabelled, args.input_format)
    package.distil(teacher, unlabelled, labelled=labelled, **keywords)


def _start(package: Package, args: Arguments) -> tuple[Sequence[object] | None, dict[str, object]]:
    """Join any other hosts, and read the files. Returns the examples of --train, and the keywords for `fit`."""
    if args.distributed is not None:
        _join_hosts(args.distributed)
    names = {field.name for field in dataclasses.fields(package.model.config_type)}
    names |= {"out", "preset", "init_from", "sweep"}
    keywords = {name: value for name, value in vars(args).items() if name in names}
    with together():
        train, keywords["dev"] = (paths and package.read(paths, args.input_format) for paths in (args.train, args.dev))
        if path := args.example_weights:
            keywords["example_weights"] = parse_json("".join(read_lines(path)), path) or []  # So null is refused.
    return train, keywords


def _join_hosts(words: Sequence[str]) -> None:
    if words and not (len(words) == 3 and all(map(str.isdecimal, words[1:])) and int(words[2]) < int(words[1])):
        raise InputError("--distributed takes HOST:PORT, the number of hosts and this host's rank from 0, or nothing")
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM until the loop takes over.
    try:
        if words:
            jax.distributed.initialize(words[0], int(words[1]), int(words[2]), coordinator_bind_address=words[0])
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise InputError(f"--distributed found no cluster; give HOST:PORT COUNT RANK ({error})") from error
