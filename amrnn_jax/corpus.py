"""From questions to examples: each story once, with all its questions, as rows of one table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from amrnn_jax.config import Config
from amrnn_jax.evidence import Matcher
from amrnn_jax.questions import Question
from rnncore_jax.data.featurizer import Featurizer, given_vectors
from rnncore_jax.data.table import Rows, Table
from rnncore_jax.errors import InputError
from rnncore_jax.text.shapes import split_like

_QUESTIONS = 8  # The most on one row. A story with more takes further rows, so that it does not widen every batch.
Words = tuple[str, ...]


class Item(NamedTuple):
    position: int  # Among the corpus's questions.
    texts: list[Rows]  # The question, then each choice.
    answers: Sequence[int]
    evidence: Float[np.ndarray, "choices features"]


class Example(NamedTuple):
    words: list[str]  # Of the story, after any pruning.
    story: Rows
    sentence_ends: Int[np.ndarray, "sentences"]
    items: list[Item]


class Corpus(NamedTuple):
    table: Table
    examples: list[Example]


def encode_corpus(questions: Sequence[Question], featurizer: Featurizer, config: Config, cache: bool = False) -> Corpus:
    texts, given, numbered = _distinct_texts(questions, config)
    table, rows = featurizer.encode(texts, config.hashes, given=given, fine_tune=config.fine_tune, cache=cache)
    matched = table.vectors  # What evidence and pruning compare. Without any, they compare stems.
    if config.match_stems:
        matched = matched[:, :0]
    elif config.train_encoder and (config.evidence or config.prune):  # They are untrained, so they stay frozen.
        matched = featurizer.encode(texts, config.hashes, cache=cache)[0].vectors

    by_story = defaultdict(list)
    for position, (question, numbers) in enumerate(zip(questions, numbered)):
        split = len(numbers) - len(question.choices) - 1
        by_story[tuple(numbers[:split])].append((position, numbers[split:]))
    examples = []
    for sentences, asked in by_story.items():
        matcher = Matcher(texts, rows, matched, sentences)
        by_kept = defaultdict(list)
        for position, numbers in asked:
            evidence = matcher.evidence(numbers) if config.evidence else np.zeros((len(numbers) - 1, 0), np.float32)
            item = Item(position, [rows[number] for number in numbers], questions[position].answers, evidence)
            by_kept[matcher.prune(numbers, config.prune) if config.prune else sentences].append(item)
        for kept, items in by_kept.items():
            story, ends = np.concatenate([rows[n] for n in kept]), np.cumsum([len(rows[n]) for n in kept]) - 1
            has_words = questions[items[0].position].has_words
            shown = [word if has_words else "" for number in kept for word in texts[number]]
            examples += [
                Example(shown, story, ends, items[i : i + _QUESTIONS]) for i in range(0, len(items), _QUESTIONS)
            ]
    return Corpus(table, examples)


def _distinct_texts(
    questions: Sequence[Question], config: Config
) -> tuple[list[Words], np.ndarray | None, list[list[int]]]:
    """The distinct texts, any vectors of the user's own for them, and each question's texts as indices into them."""
    distinct: dict[tuple[Words, bytes], int] = {}  # Equal words with other vectors are another text.
    numbered = []
    for question in questions:
        texts, width = question.texts(config.text_rules), config.vector_size if config.own_vectors else 0
        given = given_vectors(question.id, question.vectors, sum(map(len, texts)), width)
        if config.learned_size and not question.has_words:
            raise InputError(f"{question.id}: the model reads words too; vectors alone need hashes=0")
        parts = [b""] * len(texts) if given is None else [part.tobytes() for part in split_like(given, texts)]
        numbered.append([distinct.setdefault(key, len(distinct)) for key in zip(texts, parts)])
    own = np.frombuffer(b"".join(part for _, part in distinct), np.float32)
    return [text for text, _ in distinct], own.reshape(-1, config.vector_size) if config.own_vectors else None, numbered
