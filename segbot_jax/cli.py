"""The `segbot` command."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import cast

from rnncore_jax.cli.flags import Arguments, add_import_flags, add_input_format
from rnncore_jax.cli.package import Package
from rnncore_jax.cli.program import Program, Ready, load_model
from rnncore_jax.cli.scoring import add_scoring_commands
from rnncore_jax.cli.training import add_training_commands
from rnncore_jax.errors import InputError
from rnncore_jax.text.files import read_lines
from rnncore_jax.text.lines import decode_lines
from segbot_jax import formats, output
from segbot_jax.config import PRESETS
from segbot_jax.distillation import distil
from segbot_jax.documents import Document
from segbot_jax.formats import conllu, jsonl
from segbot_jax.granularity import Granularity, Keywords
from segbot_jax.pointer import POINTERS
from segbot_jax.ready import TOPICS
from segbot_jax.segmenter import Segmenter, load
from segbot_jax.segments import Segment, Text
from segbot_jax.torch_weights import import_torch
from segbot_jax.training import fit
from segbot_jax.validation import compare, cross_validate

_STDIN = Path("<stdin>")


def _inputs(
    paths: Sequence[str], format: str | None, on_stdin: str = "text"
) -> Iterator[tuple[Path, str, Iterator[str]]]:
    """Each input's path, format and lines. A file with no known extension is plain text."""
    if not paths:
        yield _STDIN, format or on_stdin, decode_lines(sys.stdin.buffer, _STDIN)
    for path in formats.document_files(paths, format) if paths else []:
        yield path, format or formats.named_format(path) or "text", read_lines(path)


def _documents(lines: Sequence[str], path: Path, format: str) -> list[Document]:
    if format in ("conllu", "tok"):
        return conllu.read_conllu(lines, path, sentences=format == "conllu", labelled=False)
    return formats.READERS[format](lines, path)


def _texts(paths: Sequence[str], input_format: str | None) -> Iterator[tuple[object, str | Document]]:
    for path, format, lines in _inputs(paths, input_format):
        if format == "text":
            yield "-" if path is _STDIN else str(path), "".join(lines)
        elif format == "jsonl":
            yield from jsonl.read_texts(lines, path)
        else:
            yield from ((one.id, one) for one in _documents(list(lines), path, format))


def _unlabelled(paths: Sequence[str], input_format: str | None) -> list[str | Document]:
    return [text for _, text in _texts(paths, input_format)]


def _granularity(args: Arguments) -> Keywords:
    return cast(Keywords, {name: getattr(args, name) for name in Keywords.__annotations__})


def _segmented(args: Arguments, model: Segmenter, texts: Iterable[Text]) -> Iterator[list[Segment]]:
    return model.segment_stream(texts, **_granularity(args))


def _relabelled(args: Arguments, model: Segmenter) -> Iterator[tuple[Path, list[str]]]:
    for path, format, stream in _inputs(args.paths, args.input_format, on_stdin="conllu"):
        if format not in ("conllu", "tok"):
            raise InputError(f"{path}: --format conllu needs a .conllu or .tok file to copy")
        lines = list(stream)
        found = _segmented(args, model, _documents(lines, path, format))
        yield path, list(conllu.relabel(lines, path, [[one.start for one in own] for own in found]))


def _results(args: Arguments, model: Segmenter) -> Iterator[output.Result]:
    ahead, behind = tee(_texts(args.paths, args.input_format))
    for segments, (id, text) in zip(_segmented(args, model, (text for _, text in ahead)), behind):
        as_spans = list if isinstance(text, str) else output.in_code_points
        result = output.Result(id, as_spans(segments))
        if args.n_best is not None:
            result = result._replace(n_best=[(as_spans(own), log_p) for own, log_p in model.n_best(text, args.n_best)])
        if args.boundary_probabilities:
            result = result._replace(boundaries=(model.units(text), model.boundary_probabilities(text).tolist()))
        yield result


def _segment(args: Arguments) -> None:
    if args.format != "jsonl" and (args.n_best is not None or args.boundary_probabilities):
        raise InputError("--n-best and --boundary-probabilities need --format jsonl")
    granularity = Granularity(**_granularity(args))
    if args.n_best is not None and (granularity.has_limits or granularity.count is not None):
        raise InputError("--n-best searches all segmentations; leave out --count and the limits on their length")
    model: Segmenter = load_model(Segmenter, args)
    if args.format == "conllu":
        sys.stdout.writelines(conllu.joined(_relabelled(args, model)))
    elif args.format == "jsonl":
        sys.stdout.writelines(output.as_jsonl(_results(args, model), ensemble=len(model.members) > 1))
    else:
        sys.stdout.writelines((output.as_html if args.format == "html" else output.as_text)(_results(args, model)))


def _import_torch(args: Arguments) -> None:
    given = {"normalize_inputs": args.normalize_inputs, "pointer": args.pointer}
    import_torch(args.weights, args.vocab, preset=args.preset, **given).save(args.out)


def main(argv: Sequence[str] | None = None) -> int:
    ready = Ready("the bundled English EDU model", load, others=[TOPICS])
    program = Program("segbot", "Split text into discourse units or topics.", ready)
    readers = formats.read, _unlabelled
    package = Package(Segmenter, list(PRESETS), list(formats.READERS), *readers, fit, cross_validate, distil, compare)
    add_training_commands(program, package)
    evaluate = add_scoring_commands(program, package)
    evaluate.add_argument("--plot-precision-recall", type=Path, metavar="FILE", help="draw what each threshold gives")

    segment = program.command("segment", "split text into segments", _segment, model=True)
    segment.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: standard input)")
    segment.add_argument("--format", choices=["text", "jsonl", "conllu", "html"], default="text", help="of the output")
    segment.add_argument("--count", type=int, metavar="N", help="make so many segments of each document")
    segment.add_argument("--min-units", type=int, default=1, metavar="N", help="shortest segment, where possible")
    segment.add_argument("--max-units", type=int, metavar="N", help="longest segment")
    segment.add_argument("--max-words", type=int, metavar="N", help="longest segment, in words")
    segment.add_argument("--max-characters", type=int, metavar="N", help="longest segment, in characters")
    segment.add_argument("--n-best", type=int, metavar="N", help="add the N likeliest segmentations")
    segment.add_argument("--boundary-probabilities", action="store_true", help="add each unit's")
    for parser in (segment, evaluate):
        parser.add_argument("--threshold", type=float, metavar="X", help="cut where a boundary is at least this likely")
    add_input_format(segment, ["text", *formats.READERS])

    imported = program.command("import-torch", "make a model folder from the authors' model or a twin", _import_torch)
    add_import_flags(imported, PRESETS)
    imported.add_argument("--pointer", choices=list(POINTERS), help="if the state dict does not say")
    imported.add_argument("--normalize-inputs", action="store_true", default=None, help="it standardised its inputs")
    return program.run(argv)
