"""The `amrnn` command."""

import sys
from collections.abc import Sequence

from amrnn_jax import output
from amrnn_jax.config import PRESETS
from amrnn_jax.distillation import distil
from amrnn_jax.formats import READERS, read
from amrnn_jax.reader import Reader
from amrnn_jax.torch_weights import import_torch
from amrnn_jax.training import fit
from amrnn_jax.validation import compare, cross_validate
from rnncore_jax.cli.flags import Arguments, add_import_flags, add_input_format
from rnncore_jax.cli.package import Package
from rnncore_jax.cli.program import Program, load_model
from rnncore_jax.cli.scoring import add_scoring_commands
from rnncore_jax.cli.training import add_training_commands


def _answer(args: Arguments) -> None:
    model: Reader = load_model(Reader, args)
    questions = read(args.paths, args.input_format)
    results = zip(questions, model.answer_many(questions))
    if args.format == "jsonl":
        sys.stdout.writelines(output.as_jsonl(results, ensemble=len(model.members) > 1))
    else:
        sys.stdout.writelines((output.as_html if args.format == "html" else output.as_text)(results))


def _import_torch(args: Arguments) -> None:
    import_torch(args.weights, args.vocab, preset=args.preset).save(args.out)


def main(argv: Sequence[str] | None = None) -> int:
    program = Program("amrnn", "Answer multiple-choice questions on a story.")
    package = Package(Reader, list(PRESETS), list(READERS), read, read, fit, cross_validate, distil, compare)
    add_training_commands(program, package)
    add_scoring_commands(program, package)
    answer = program.command("answer", "pick a choice for each question", _answer, model=True)
    answer.add_argument("paths", nargs="+", metavar="PATH", help="files or folders")
    answer.add_argument("--format", choices=["text", "jsonl", "html"], default="text", help="of the output")
    add_input_format(answer, READERS)
    add_import_flags(program.command("import-torch", "make a model folder from the twin", _import_torch), PRESETS)
    return program.run(argv)
