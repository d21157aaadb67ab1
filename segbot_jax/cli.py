"""The `segbot` command."""

import sys
from collections.abc import Iterator, Sequence
from itertools import tee
from pathlib import Path

from rnncore_jax.cli.flags import Arguments, add_import_flags, add_input_format
from rnncore_jax.cli.program import Program, load_model
from rnncore_jax.errors import InputError
from rnncore_jax.text.files import read_lines
from rnncore_jax.text.lines import decode_lines
from segbot_jax import formats, output
from segbot_jax.config import PRESETS, Config
from segbot_jax.documents import Document
from segbot_jax.formats import conllu, jsonl
from segbot_jax.pointer import POINTERS
from segbot_jax.segmenter import BUNDLED, Segmenter
from segbot_jax.torch_weights import import_torch
from segbot_jax.training import fit

_STDIN = Path("<stdin>")


def _inputs(args: Arguments) -> Iterator[tuple[Path, str, Iterator[str]]]:
    """Each input's path, format and lines. A file with no known extension is plain text."""
    for path in formats.document_files(args.paths, args.input_format) if args.paths else [_STDIN]:
        lines = decode_lines(sys.stdin.buffer, path) if path is _STDIN else read_lines(path)
        fallback = "conllu" if args.format == "conllu" and path is _STDIN else "text"
        yield path, args.input_format or formats.named_format(path) or fallback, lines


def _documents(lines: Sequence[str], path: Path, format: str) -> list[Document]:
    if format in ("conllu", "tok"):
        return conllu.read_conllu(lines, path, sentences=format == "conllu", labelled=False)
    return formats.READERS[format](lines, path)


def _texts(args: Arguments, config: Config) -> Iterator[tuple[object, str | Document]]:
    for path, format, lines in _inputs(args):
        if format == "text":
            yield "-" if path is _STDIN else str(path), "".join(lines)
        elif format == "jsonl":
            yield from jsonl.read_texts(lines, path)
        else:
            yield from ((one.id, one.read_as(config)) for one in _documents(list(lines), path, format))


def _relabelled(args: Arguments, model: Segmenter) -> Iterator[tuple[Path, list[str]]]:
    for path, format, stream in _inputs(args):
        if format not in ("conllu", "tok"):
            raise InputError(f"{path}: --format conllu needs a .conllu or .tok file to copy")
        lines = list(stream)
        found = model.segment_many(_documents(lines, path, format), min_units=args.min_units, max_units=args.max_units)
        yield path, list(conllu.relabel(lines, path, [[one.start for one in own] for own in found]))


def _segment(args: Arguments) -> None:
    model: Segmenter = load_model(Segmenter, args)
    if args.format == "conllu":
        sys.stdout.writelines(conllu.joined(_relabelled(args, model)))
        return
    ahead, behind = tee(_texts(args, model.config))
    segmented = model.segment_stream((text for _, text in ahead), min_units=args.min_units, max_units=args.max_units)
    results = (
        (id, segments if isinstance(text, str) else output.in_code_points(segments))
        for segments, (id, text) in zip(segmented, behind)
    )
    if args.format == "jsonl":
        sys.stdout.writelines(output.as_jsonl(results, ensemble=len(model.members) > 1))
    else:
        sys.stdout.writelines((output.as_html if args.format == "html" else output.as_text)(results))


def _import_torch(args: Arguments) -> None:
    given = {"normalize_inputs": args.normalize_inputs, "pointer": args.pointer}
    import_torch(args.weights, args.vocab, preset=args.preset, **given).save(args.out)


def main(argv: Sequence[str] | None = None) -> int:
    description = "Split text into discourse units or topics."
    program = Program(Segmenter, description, fit, formats.read, PRESETS, formats.READERS, BUNDLED)

    segment = program.command("segment", "split text into segments", _segment, model=True)
    segment.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: standard input)")
    segment.add_argument("--format", choices=["text", "jsonl", "conllu", "html"], default="text", help="of the output")
    segment.add_argument("--min-units", type=int, default=1, metavar="N", help="shortest segment, where possible")
    segment.add_argument("--max-units", type=int, metavar="N", help="longest segment")
    add_input_format(segment, ["text", *formats.READERS])

    imported = program.command("import-torch", "make a model folder from the authors' model or a twin", _import_torch)
    add_import_flags(imported, PRESETS)
    imported.add_argument("--pointer", choices=list(POINTERS), help="if the state dict does not say")
    imported.add_argument("--normalize-inputs", action="store_true", default=None, help="it standardised its inputs")
    return program.run(argv)
