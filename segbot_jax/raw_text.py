"""From a string to the units that a model reads."""

from bisect import bisect_left
from itertools import pairwise

from rnncore_jax.text.blocks import blocks
from rnncore_jax.text.sentences import sentence_offsets, sentence_starts
from rnncore_jax.text.tokens import tokenize
from segbot_jax.config import Config
from segbot_jax.documents import Document


def parse(text: str, config: Config) -> tuple[Document | None, list[int]]:
    """The document, unless the text is blank. Then where each unit starts, and last the text's length."""
    sentences = None
    if config.level == "topic":
        offsets = sentence_offsets(text, config.text_rules)
        units = [text[start:end].strip() for start, end in pairwise([*offsets, len(text)])]
    else:
        units, offsets = tokenize(text, bool(config.split_hyphens), config.text_rules)
        if config.text_rules > 1 and ("```" in text or "~~~" in text):
            units, offsets = _with_code_whole(text, units, offsets)
        sentences = sentence_starts(text, offsets, config.text_rules) if config.by_sentence else None
    document = Document("text", units, sentences=sentences, level=config.level) if units else None
    return document, [*offsets, len(text)]


def _with_code_whole(text: str, tokens: list[str], offsets: list[int]) -> tuple[list[str], list[int]]:
    """A block of fenced code becomes one unit, so that no segment ends within it."""
    units, starts = [], []
    for block in blocks(text):
        own = slice(bisect_left(offsets, block.start), bisect_left(offsets, block.end))
        units += [text[block.start : block.end].strip()] if block.is_whole else tokens[own]
        starts += offsets[own][:1] if block.is_whole else offsets[own]
    return units, starts
