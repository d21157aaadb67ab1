"""The commands of both models that take trained ones: `evaluate`, `compare`, `calibrate` and `stack`."""

import json
from functools import partial
from pathlib import Path

from rnncore_jax import plots
from rnncore_jax.cli.flags import Arguments, Parser, add_input_format
from rnncore_jax.cli.package import Package
from rnncore_jax.cli.program import Program, load_model
from rnncore_jax.cli.terminal import comparison_table, print_scores


def add_scoring_commands(program: Program, package: Package) -> Parser:
    """Returns `evaluate`. A model may give it `--threshold`, and a flag for each of its own `plot_` methods."""
    evaluate = program.command("evaluate", "score a model on labelled files", partial(_evaluate, package), model=True)
    evaluate.add_argument("--plot-calibration", type=Path, metavar="FILE", help="draw confidence against accuracy")

    compare = program.command("compare", "test whether two models differ", partial(_compare, package), model=True)
    compare.add_argument("--against", required=True, metavar="DIR", help="the other model")

    calibrate = program.command("calibrate", "calibrate a model on dev files", partial(_calibrate, package), model=True)
    calibrate.add_argument("--out", required=True, metavar="DIR", help="a new folder")

    for parser in (evaluate, compare):
        parser.add_argument("--json", action="store_true", help="print one JSON object of fractions")
    for parser in (evaluate, compare, calibrate):
        parser.add_argument("paths", nargs="+", metavar="PATH", help="files or folders")
        add_input_format(parser, package.formats)

    stack = program.command("stack", "join models into an ensemble, or take a member out", partial(_stack, package))
    stack.add_argument("models", nargs="+", metavar="DIR", help="model folders")
    stack.add_argument("--member", type=int, metavar="I", help="keep only this member of the result")
    stack.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    return evaluate


def _evaluate(package: Package, args: Arguments) -> None:
    model, examples = load_model(package.model, args), package.read(args.paths, args.input_format)
    options = {name: value for name, value in vars(args).items() if name == "threshold"}
    print_scores(model.evaluate(examples, **options), args.json)  # type: ignore[arg-type]  # They are of its kind.
    for method, path in vars(args).items():
        if method.startswith("plot_") and path:
            plots.save(getattr(model, method)(examples), path)


def _compare(package: Package, args: Arguments) -> None:
    first, second = load_model(package.model, args), package.model.load(args.against, args.recurrence)
    comparison = package.compare(first, second, package.read(args.paths, args.input_format))
    print(json.dumps(comparison) if args.json else comparison_table(comparison))


def _calibrate(package: Package, args: Arguments) -> None:
    model, examples = load_model(package.model, args), package.read(args.paths, args.input_format)
    model = model.calibrated(examples)  # type: ignore[arg-type]  # They are of its kind.
    model.save(args.out)
    print(model.calibration)


def _stack(package: Package, args: Arguments) -> None:
    model = package.model.stack(map(package.model.load, args.models))
    (model if args.member is None else model.member(args.member)).save(args.out)
