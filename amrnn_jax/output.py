"""Answers as text, JSON Lines or HTML."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from amrnn_jax.questions import Question
from amrnn_jax.reader import Answer
from rnncore_jax.cli.page import escape, page, shaded
from rnncore_jax.text.display import one_line

Results = Iterable[tuple[Question, Answer]]


def as_text(results: Results) -> Iterator[str]:
    """Id, index, probability and choice, separated by tabs."""
    for question, answer in results:
        id, choice = one_line(str(question.id)), one_line(question.choices[answer.index])
        yield f"{id}\t{answer.index}\t{answer.probabilities[answer.index]:.2f}\t{choice}\n"


def as_jsonl(results: Results, ensemble: bool) -> Iterator[str]:
    for question, answer in results:
        choice = question.choices[answer.index]
        record = {"id": question.id, "index": answer.index, "choice": choice, "probabilities": answer.probabilities}
        yield json.dumps(record | ({"disagreement": answer.disagreement} if ensemble else {})) + "\n"


def as_html(results: Results) -> Iterator[str]:
    def section(question: Question, answer: Answer) -> Iterator[str]:
        yield f'<h2>{escape(question.question)}</h2>\n<p class="note">{escape(question.id)}</p>\n<ol type="A">\n'
        for choice, probability in zip(question.choices, answer.probabilities):
            yield f"<li>{shaded(choice, probability, f'p = {probability:.2f}')} {probability:.0%}</li>\n"
        yield "</ol>\n"
        for hop, weights in enumerate(answer.attention, 1):
            shades = np.abs(weights) / max(np.abs(weights).max(), 1e-12)
            words = (shaded(word, shade, f"{weight:.3f}") for word, shade, weight in zip(answer.words, shades, weights))
            yield f"<h3>Hop {hop}</h3>\n<p>{' '.join(words)}</p>\n"

    note = "Choices are shaded by probability, and the story by each hop's attention. Hover for the values."
    return page("AMRNN", note, (part for result in results for part in section(*result)))
