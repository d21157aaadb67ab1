"""From questions to padded batches, with each story once for all its questions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from amrnn_jax.config import Config
from amrnn_jax.evidence import Matcher
from amrnn_jax.model import Batch
from amrnn_jax.questions import Question
from rnncore_jax.text.buckets import Epochs, Sizes, padded, round_up
from rnncore_jax.text.features import Featurizer, Table, given_vectors, split_like
from rnncore_jax.text.packing import first_places

Rows = Int[np.ndarray, "words"]  # A text, as rows of the corpus's table.
_QUESTIONS = 8  # The most on one row. A story with more takes further rows, so that it does not widen every batch.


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
    line: int  # The longest text that a line of questions and choices holds.


def encode_corpus(questions: Sequence[Question], featurizer: Featurizer, config: Config, cache: bool = False) -> Corpus:
    distinct: dict[tuple[tuple[str, ...], bytes], int] = {}  # Texts, told apart by any vectors of the user's own.
    numbered = []
    for question in questions:
        texts = question.texts()
        given = given_vectors(
            [(question.id, question.vectors, sum(map(len, texts)))], config.vector_size * config.own_vectors
        )
        parts = [b""] * len(texts) if given is None else [part.tobytes() for part in split_like(given, texts)]
        numbered.append([distinct.setdefault(key, len(distinct)) for key in zip(texts, parts)])
    words = [text for text, _ in distinct]
    own = np.frombuffer(b"".join(part for _, part in distinct), np.float32)
    table, rows = featurizer.encode(
        words, config, own.reshape(-1, config.vector_size) if config.own_vectors else None, cache
    )

    by_story = defaultdict(list)
    for position, (question, numbers) in enumerate(zip(questions, numbered)):
        split = len(numbers) - len(question.choices) - 1
        by_story[tuple(numbers[:split])].append((position, numbers[split:]))
    examples = []
    for sentences, asked in by_story.items():
        matcher = Matcher(words, rows, table.vectors, sentences)
        by_kept = defaultdict(list)
        for position, numbers in asked:
            evidence = matcher.evidence(numbers) if config.evidence else np.zeros((len(numbers) - 1, 0), np.float32)
            item = Item(position, [rows[number] for number in numbers], questions[position].answers, evidence)
            by_kept[matcher.prune(numbers, config.prune) if config.prune else sentences].append(item)
        for kept, items in by_kept.items():
            story, ends = np.concatenate([rows[n] for n in kept]), np.cumsum([len(rows[n]) for n in kept]) - 1
            shown = [word for number in kept for word in words[number]]
            examples += [
                Example(shown, story, ends, items[i : i + _QUESTIONS]) for i in range(0, len(items), _QUESTIONS)
            ]
    longest = max(len(text) for example in examples for item in example.items for text in item.texts)
    return Corpus(table, examples, round_up(max(longest, 48), fine=True))


def _texts(group: Sequence[Example]) -> list[Rows]:
    """Every question and choice."""
    return [text for one in group for item in one.items for text in item.texts]


def measure(corpus: Corpus, group: Sequence[Example]) -> Sizes:
    texts = _texts(group)
    return {
        "rows": len(group),
        "length": max(len(one.story) for one in group),
        "text rows": first_places(list(map(len, texts)), corpus.line)[1],
        "questions": max(len(one.items) for one in group),
        "choices": max(len(item.texts) - 1 for one in group for item in one.items),
        **corpus.table.measure([one.story for one in group] + texts),
    }


def collate(corpus: Corpus, group: Sequence[Example], sizes: Sizes) -> Batch:
    tokens, indices = corpus.table.gather([one.story for one in group] + _texts(group), sizes)
    story, story_mask = padded(indices[: len(group)], sizes["rows"], sizes["length"])
    sentence_ends = np.zeros_like(story_mask)
    lines: Any = np.full(sizes["text rows"] * (corpus.line + 1), -1, np.int32)
    shape = (sizes["rows"], sizes["questions"], sizes["choices"])
    spans = np.zeros((*shape[:2], shape[2] + 1, 2), np.int32)
    choice_mask, right = np.zeros((2, *shape), bool)
    evidence = np.zeros((*shape, group[0].items[0].evidence.shape[1]), np.float32)
    texts = indices[len(group) :]
    placed = zip(first_places(list(map(len, texts)), corpus.line)[0], texts)
    for row, example in enumerate(group):
        sentence_ends[row, example.sentence_ends] = True
        for slot, item in enumerate(example.items):
            for place, (start, text) in zip(range(len(item.texts)), placed):
                lines[start : start + len(text)] = text
                spans[row, slot, place] = start, start + len(text) - 1
            choice_mask[row, slot, : len(item.evidence)] = True
            right[row, slot, list(item.answers)] = True
            evidence[row, slot, : len(item.evidence)] = item.evidence
    lines = lines.reshape(sizes["text rows"], -1)
    arrays: Any = (story, story_mask, sentence_ends, np.maximum(lines, 0), lines >= 0, spans)
    answers: Any = (choice_mask, right, evidence)
    return Batch(tokens, *arrays, *answers)


def epochs(corpus: Corpus, config: Config) -> Epochs[Example, Batch]:
    lengths = [len(example.story) for example in corpus.examples]
    return Epochs(corpus.examples, lengths, lambda group, _: measure(corpus, group), partial(collate, corpus), config)
