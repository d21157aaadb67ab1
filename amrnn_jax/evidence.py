"""Matching each choice against the story, word by word. This is not in the paper.

The paper's hops never see the choices, and a few hundred questions are too few to learn matching from scratch.
These features need no training; the model learns one weight for each, and adds them to its own scores.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d

_WINDOWS = tuple(product((15, 30, 60), (40, 120)))  # Story words around one place, for the choice and the question.
FEATURES = (
    *(f"best passage ({choice}, {question})" for choice, question in _WINDOWS),
    "mean match",
    "worst two matches",
    "best two matches",
    "likeness to the question",
    "likeness to the other choices",
)


class Matcher:
    """Compares texts with one story: by the cosine of their frozen vectors or, without any, by their rarer words.

    Texts are numbers into `words` and `rows`. `asked` is always a question followed by its choices.
    """

    def __init__(
        self,
        words: Sequence[Sequence[str]],
        rows: Sequence[np.ndarray],
        vectors: Float[np.ndarray, "rows width"],
        sentences: Sequence[int],
    ) -> None:
        self._words, self._rows, self._vectors, self._sentences = words, rows, vectors, sentences
        story = vectors[np.concatenate([rows[number] for number in sentences])]
        self._centre = story.mean(0)  # What all words of a story share says nothing about any passage.
        self._story = _unit(story - self._centre)
        self._stems = np.concatenate([self._stems_of(number) for number in sentences])

    def _stems_of(self, text: int) -> np.ndarray:
        return np.array([word.lower()[:5] for word in self._words[text]], "U5")

    def _matches(self, text: int) -> Float[np.ndarray, "words story"]:
        if self._vectors.shape[1]:
            return _unit(self._vectors[self._rows[text]] - self._centre) @ self._story.T
        same = self._stems_of(text)[:, None] == self._stems
        return same / np.sqrt(np.maximum(same.sum(1, keepdims=True), 1))

    def _likeness(self, texts: Sequence[int]) -> Float[np.ndarray, "texts texts"]:
        if self._vectors.shape[1]:
            means = np.stack([self._vectors[self._rows[text]].mean(0) - self._centre for text in texts])
        else:
            stems = [self._stems_of(text) for text in texts]
            means = np.stack([np.isin(np.unique(np.concatenate(stems)), own) for own in stems]).astype(float)
        return _unit(means) @ _unit(means).T

    def evidence(self, asked: Sequence[int]) -> Float[np.ndarray, "choices features"]:
        """`FEATURES`, each relative to the question's other choices."""

        def nearby(matches: np.ndarray, window: int) -> np.ndarray:
            return maximum_filter1d(matches, window, axis=1).mean(0)

        question, *choices = map(self._matches, asked)
        asked_near = {window: nearby(question, window) for _, window in _WINDOWS}
        features = []
        for matches, likeness in zip(choices, self._likeness(asked)[1:]):
            best, near = np.sort(matches.max(1)), {window: nearby(matches, window) for window in dict(_WINDOWS)}
            passages = [(near[choice] + asked_near[question]).max() for choice, question in _WINDOWS]
            others = (likeness[1:].sum() - 1) / (len(choices) - 1)
            features.append([*passages, best.mean(), best[:2].mean(), best[-2:].mean(), likeness[0], others])
        centred = np.array(features, np.float32) - np.mean(features, axis=0, dtype=np.float32)
        return centred / (centred.std(0) + 0.02)

    def prune(self, asked: Sequence[int], budget: int) -> tuple[int, ...]:
        """The sentences that best match the question and choices, in order, within `budget` words but at least one."""
        lengths = np.array([len(self._rows[number]) for number in self._sentences])
        matches = np.concatenate([self._matches(text) for text in asked])
        ranked = np.argsort(-np.maximum.reduceat(matches, lengths.cumsum() - lengths, axis=1).sum(0), kind="stable")
        kept = ranked[: max(1, int(np.searchsorted(lengths[ranked].cumsum(), budget, "right")))]
        return tuple(self._sentences[i] for i in sorted(kept))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
