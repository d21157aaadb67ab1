"""A command line: its commands, and how it ends. JAX is imported only once the flags have been accepted."""

import sys
from collections.abc import Callable, Mapping, Sequence

from rnncore_jax.allocator import collect_garbage_rarely
from rnncore_jax.cli.ending import INTERRUPTED, cause_of, end_quietly, flush_or_drop_output
from rnncore_jax.cli.flags import Arguments, Parser
from rnncore_jax.installation import VERSION
from rnncore_jax.native.build import GRU_LIBRARY, Library
from rnncore_jax.nn.layouts import Scan

Action = Callable[[Arguments], None]
Actions = Mapping[str, Action]  # By command.


class Program:
    def __init__(self, name: str, description: str, import_actions: Callable[[], Actions], *libraries: Library) -> None:
        """`libraries` are the kernels that this program's model has besides the GRU's."""
        self._import_actions = import_actions
        self._libraries = (GRU_LIBRARY, *libraries)
        self._parser = Parser(prog=name, description=description)
        self._parser.add_argument("--version", action="version", version=f"{name} {VERSION}")
        self._commands = self._parser.add_subparsers(required=True, metavar="COMMAND", prog=name)

    def command(self, name: str, summary: str, check: Action | None = None) -> Parser:
        """`check` refuses the flags that are wrong whatever the files hold."""
        parser = self._commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(command=name, check=check)
        return parser

    def run(self, argv: Sequence[str] | None) -> int:
        """Bad input exits 2 with one line. With no `argv` this is the whole process, so it may set the process up."""
        args = self._parser.parse_args(argv)
        try:
            if args.check:
                args.check(args)
            if argv is None:
                self._set_up_process(args)
            self._import_actions()[args.command](args)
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

    def _set_up_process(self, args: Arguments) -> None:
        end_quietly(self._parser.prog)
        collect_garbage_rarely()
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
        if Scan(vars(args).get("recurrence") or "auto").wants_kernel:
            for library in self._libraries:
                library.start_loading()
        from rnncore_jax.process import speed_up

        speed_up(cache=vars(args).get("distributed") is None)
