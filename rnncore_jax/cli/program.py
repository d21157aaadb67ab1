"""A command line: its commands, the model that one of them loads, and how it ends."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import NamedTuple, get_args

from rnncore_jax.cli.ending import INTERRUPTED, cause_of, end_quietly, flush_or_drop_output
from rnncore_jax.cli.flags import Arguments, Parser
from rnncore_jax.cli.process import set_up_process
from rnncore_jax.model.ensemble import AnyModel, SomeModel
from rnncore_jax.nn.recurrence import Layout


class Ready(NamedTuple):
    """The model that a command uses without --model."""

    name: str
    load: Callable[..., AnyModel]  # It takes `recurrence=`.
    others: Sequence[str] = ()  # Ready models that --model takes by name.


class Program:
    def __init__(self, name: str, description: str, ready: Ready) -> None:
        self._ready = ready
        self._parser = Parser(prog=name, description=description)
        self._parser.add_argument("--version", action="version", version=f"{name} {version('segbot-amrnn-jax')}")
        self._commands = self._parser.add_subparsers(required=True, metavar="COMMAND", prog=name)

    def command(self, name: str, summary: str, run: Callable[[Arguments], None], model: bool = False) -> Parser:
        parser = self._commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(run=run)
        if model:
            parser.set_defaults(load_ready=self._ready.load)
            forms = " or ".join(["folder", "hf://USER/NAME", *self._ready.others])
            parser.add_argument("--model", metavar="DIR", help=f"{forms} (default: {self._ready.name})")
            parser.add_argument("--member", type=int, metavar="I", help="use one member of an ensemble")
            parser.add_argument("--recurrence", choices=get_args(Layout), help="in place of the model's own")
        return parser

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
    load = args.load_ready if args.model is None else partial(model.load, args.model)
    loaded = load(recurrence=args.recurrence)
    return loaded if args.member is None else loaded.member(args.member)
