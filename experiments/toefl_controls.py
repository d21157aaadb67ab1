"""Baselines and altered questions that show what a TOEFL-QA score rests on."""

import dataclasses
import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

from amrnn_jax import Question
from rnncore_jax.text.encoder import Encoder


def wrong_story(questions: Sequence[Question]) -> list[Question]:
    """Each story's questions, asked about another story of the same set."""
    stories = list(dict.fromkeys(question.story for question in questions))
    other = dict(zip(stories, stories[len(stories) // 2 :] + stories[: len(stories) // 2]))
    return [dataclasses.replace(question, story=other[question.story]) for question in questions]


def with_word_errors(questions: Sequence[Question], rate: float) -> list[Question]:
    """Simulated recognition errors in the stories: 70% substitutions, 20% deletions and 10% insertions.

    The wrong words are drawn from the stories by frequency. A real recogniser's would sound like the right ones.
    """
    rng, stories = random.Random(0), list(dict.fromkeys(question.story for question in questions))
    pool = [word for story in stories for sentence in story for word in sentence.split() if word[0].isalnum()]

    def heard(word: str) -> list[str]:
        if not word[0].isalnum() or rng.random() >= rate:
            return [word]
        return rng.choices([[rng.choice(pool)], [], [word, rng.choice(pool)]], [7, 2, 1])[0]

    noisy = {story: [" ".join(w for word in one.split() for w in heard(word)) for one in story] for story in stories}
    return [dataclasses.replace(question, story=noisy[question.story]) for question in questions]


def sliding_window(question: Question) -> list[float]:
    """Richardson et al. (2013): the window of the story richest in the question's and choice's words."""
    texts, count = question.texts(), len(question.choices)
    story, asked, choices = [word for text in texts[: -count - 1] for word in text], texts[-count - 1], texts[-count:]
    weight = {word: np.log1p(1 / seen) for word, seen in Counter(story).items()}
    bags = [{*asked, *choice} for choice in choices]
    return [np.convolve([weight[word] * (word in bag) for word in story], np.ones(len(bag))).max() for bag in bags]


def similarity(encoder: Encoder, questions: Sequence[Question]) -> list[np.ndarray]:
    """Each choice's cosine with the story sentence that is most like it."""
    texts = list(dict.fromkeys(text for one in questions for text in (*one.story, *one.choices)))
    vectors = {text: v / np.linalg.norm(v) for text, v in zip(texts, encoder.sentence_vectors(texts, cache=True))}

    def matrix(part: Sequence[str]) -> np.ndarray:
        return np.stack([vectors[text] for text in part])

    return [(matrix(one.choices) @ matrix(one.story).T).max(1) for one in questions]
