"""From a string to the units that a model reads."""

from bisect import bisect_left
from itertools import pairwise

from rnncore_jax.text.blocks import Span, blocks
from rnncore_jax.text.sentences import sentence_offsets, sentence_starts
from rnncore_jax.text.structure import structure
from rnncore_jax.text.tokens import tokenize
from segbot_jax.config import Config
from segbot_jax.documents import Document
from segbot_jax.segments import Parsed


def parse(text: str, config: Config) -> Parsed:
    if config.structure:
        found, whole, cues = structure(text)
        offsets = [*(unit.offset for unit in found), len(text)]
        return Parsed(text, Document.from_units("text", found) if found else None, offsets, whole, cues)
    may_have_code = config.text_rules > 1 and ("```" in text or "~~~" in text)
    code = [Span.trimmed(text, one.start, one.end) for one in blocks(text) if one.is_whole] if may_have_code else []
    sentences = None
    if config.level == "topic":
        offsets = sentence_offsets(text, config.text_rules)
        units = [text[start:end].strip() for start, end in pairwise([*offsets, len(text)])]
    else:
        units, offsets = tokenize(text, bool(config.split_hyphens), config.text_rules)
        if code:
            units, offsets = _with_code_whole(text, units, offsets)
        sentences = sentence_starts(text, offsets, config.text_rules) if config.by_sentence else None
    document = Document("text", units, sentences=sentences, level=config.level) if units else None
    return Parsed(text, document, [*offsets, len(text)], code)


def _with_code_whole(text: str, tokens: list[str], offsets: list[int]) -> tuple[list[str], list[int]]:
    """A block of fenced code becomes one unit, so that no segment ends within it."""
    units, starts = [], []
    for block in blocks(text):
        own = slice(bisect_left(offsets, block.start), bisect_left(offsets, block.end))
        units += [text[block.start : block.end].strip()] if block.is_whole else tokens[own]
        starts += offsets[own][:1] if block.is_whole else offsets[own]
    return units, starts
