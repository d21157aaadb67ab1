"""The `amrnn` command."""

import sys
from collections.abc import Sequence

from amrnn_jax import output
from amrnn_jax.config import PRESETS
from amrnn_jax.distillation import distil
from amrnn_jax.formats import READERS, read
from amrnn_jax.questions import Question
from amrnn_jax.reader import Reader, load
from amrnn_jax.torch_weights import import_torch
from amrnn_jax.training import fit
from amrnn_jax.validation import compare, cross_validate
from rnncore_jax.cli.flags import Arguments, add_import_flags, add_input_format
from rnncore_jax.cli.package import Package
from rnncore_jax.cli.program import Program, Ready, load_model
from rnncore_jax.cli.scoring import add_scoring_commands
from rnncore_jax.cli.training import add_training_commands
from rnncore_jax.errors import InputError
from rnncore_jax.text.transcripts import read_story


def _questions(args: Arguments) -> list[Question]:
    typed = [args.story, args.question, args.choices]
    if args.paths and typed == [None] * 3:
        return read(args.paths, args.input_format)
    if args.paths or args.input_format or None in typed:
        raise InputError("give either files of questions, or all of --story, --question and --choices")
    return [Question("question", read_story(args.story), args.question, args.choices)]


def _answer(args: Arguments) -> None:
    questions = _questions(args)
    model: Reader = load_model(Reader, args)
    results = zip(questions, model.answer_many(questions))
    if args.format == "jsonl":
        sys.stdout.writelines(output.as_jsonl(results, ensemble=len(model.members) > 1))
    else:
        sys.stdout.writelines((output.as_html if args.format == "html" else output.as_text)(results))


def _import_torch(args: Arguments) -> None:
    import_torch(args.weights, args.vocab, preset=args.preset).save(args.out)


def main(argv: Sequence[str] | None = None) -> int:
    program = Program("amrnn", "Answer multiple-choice questions on a story.", Ready("the ready reader", load))
    package = Package(Reader, list(PRESETS), list(READERS), read, read, fit, cross_validate, distil, compare)
    add_training_commands(program, package)
    add_scoring_commands(program, package)
    answer = program.command("answer", "pick a choice for each question", _answer, model=True)
    answer.add_argument("paths", nargs="*", metavar="PATH", help="files or folders of questions")
    answer.add_argument("--story", metavar="FILE", help="for one question: text, SRT, WebVTT or Whisper's JSON")
    answer.add_argument("--question", metavar="TEXT", help="on that story")
    answer.add_argument("--choices", nargs="+", metavar="TEXT", help="two or more")
    answer.add_argument("--format", choices=["text", "jsonl", "html"], default="text", help="of the output")
    add_input_format(answer, READERS)
    add_import_flags(program.command("import-torch", "make a model folder from the twin", _import_torch), PRESETS)
    return program.run(argv)
