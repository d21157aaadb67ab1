"""What the two command lines share: their common commands, and how they end."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import jax

from rnncore_jax.cli.ending import INTERRUPTED, cause_of, end_quietly, flush_or_drop_output
from rnncore_jax.cli.flags import Arguments, Parser, add_input_format, add_settings
from rnncore_jax.cli.process import set_up_process
from rnncore_jax.cli.terminal import scores_table
from rnncore_jax.errors import InputError
from rnncore_jax.model.ensemble import AnyModel, SomeModel
from rnncore_jax.nn.recurrence import Layout
from rnncore_jax.train.hosts import together


class Program:
    """A command line with `train`, `evaluate` and `stack`, to which a model adds its own."""

    def __init__(
        self,
        model: type[AnyModel],
        description: str,
        fit: Callable[..., AnyModel],
        read: Callable[..., Sequence[object]],
        presets: Iterable[str],
        formats: Iterable[str],
        default_model: Path | None = None,
    ) -> None:
        self._model, self._fit, self._read, self._default_model = model, fit, read, default_model
        self._parser = Parser(prog=model.kind, description=description)
        self._parser.add_argument("--version", action="version", version=f"{model.kind} {version('segbot-amrnn-jax')}")
        self._commands = self._parser.add_subparsers(required=True, metavar="COMMAND", prog=model.kind)

        train = self.command("train", "train a model, or resume its run", self._train)
        train.usage = "%(prog)s --train PATH... [--dev PATH...] --out DIR [options]"
        train.add_argument("--train", nargs="+", required=True, metavar="PATH", help="files or folders")
        train.add_argument("--dev", nargs="+", metavar="PATH", help="picks the best epoch, and stops early")
        train.add_argument("--out", required=True, metavar="DIR", help="for the model and its checkpoints")
        train.add_argument("--preset", choices=list(presets), default="default", help="flags override it")
        train.add_argument("--init-from", metavar="DIR", help="start from this model")
        train.add_argument("--distributed", nargs="*", metavar="X", help="many hosts: HOST:PORT COUNT RANK, or detect")
        evaluate = self.command("evaluate", "score a model on labelled files", self._evaluate, model=True)
        evaluate.add_argument("paths", nargs="+", metavar="PATH", help="files or folders")
        evaluate.add_argument("--json", action="store_true", help="print one JSON object of fractions")
        for parser in (train, evaluate):
            add_input_format(parser, formats)
        add_settings(train, model.config_type)

        stack = self.command("stack", "join models into an ensemble, or take a member out", self._stack)
        stack.add_argument("models", nargs="+", metavar="DIR", help="model folders")
        stack.add_argument("--member", type=int, metavar="I", help="keep only this member of the result")
        stack.add_argument("--out", required=True, metavar="DIR", help="a new folder")

    def command(self, name: str, summary: str, run: Callable[[Arguments], None], model: bool = False) -> Parser:
        parser = self._commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(run=run)
        if model:
            bundled = self._default_model
            text = "folder or hf://USER/NAME" + (" (default: the bundled English EDU model)" if bundled else "")
            parser.add_argument("--model", metavar="DIR", default=bundled, required=not bundled, help=text)
            parser.add_argument("--member", type=int, metavar="I", help="use one member of an ensemble")
            parser.add_argument("--recurrence", choices=get_args(Layout), help="in place of the model's own")
        return parser

    def _train(self, args: Arguments) -> None:
        if args.distributed is not None:
            _join_hosts(args.distributed)
        fields = {field.name for field in dataclasses.fields(self._model.config_type)}
        settings = {name: value for name, value in vars(args).items() if name in fields}
        with together():
            train, dev = (paths and self._read(paths, args.input_format) for paths in (args.train, args.dev))
        self._fit(train, dev, out=args.out, preset=args.preset, init_from=args.init_from, **settings)

    def _evaluate(self, args: Arguments) -> None:
        model, examples = load_model(self._model, args), self._read(args.paths, args.input_format)
        scores = model.evaluate(examples)  # type: ignore[arg-type]  # They are of the model's own kind.
        print(json.dumps(scores) if args.json else scores_table(scores))

    def _stack(self, args: Arguments) -> None:
        model = self._model.stack(map(self._model.load, args.models))
        (model if args.member is None else model.member(args.member)).save(args.out)

    def run(self, argv: Sequence[str] | None) -> int:
        """Bad input exits 2 with one line. With no `argv` this is the whole process, so it may set the process up."""
        args = self._parser.parse_args(argv)
        if argv is None:
            set_up_process(distributed=vars(args).get("distributed") is not None)
            end_quietly(self._parser.prog)
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
        try:
            args.run(args)
            sys.stdout.flush()
        except BrokenPipeError:
            flush_or_drop_output()
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception as error:
            if (cause := cause_of(error)) is None:
                raise
            flush_or_drop_output()
            print(f"{self._parser.prog}: {cause}", file=sys.stderr)
            return 2
        return 0


def load_model(model: type[SomeModel], args: Arguments) -> SomeModel:
    loaded = model.load(args.model, args.recurrence)
    return loaded if args.member is None else loaded.member(args.member)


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
