"""Small generated corpora, for the demo and the tests."""

import random

from amrnn_jax import Question
from segbot_jax import Document

_SUBJECTS = ("the pump", "the old clock", "our train", "a small boat", "the river", "this lamp", "the market")
_VERBS = ("stopped", "started again", "moved slowly", "was late", "made a noise", "stayed quiet all day")
_LINKS = ("because", "although", "when", "after", "while", "but")
_ANIMALS = ("fox", "owl", "cat", "hen", "dog", "elk")
_THINGS = ("key", "map", "cup", "hat", "pen", "box")
_PLACES = ("barn", "cave", "yard", "pond", "shed", "hill")


def clauses(count: int, seed: int) -> list[Document]:
    """Sentences of one to three clauses. Each clause is a segment."""
    rng, documents = random.Random(seed), []
    for number in range(count):
        parts = [f"{rng.choice(_SUBJECTS)} {rng.choice(_VERBS)}" for _ in range(rng.randint(1, 3))]
        segments = [parts[0].capitalize(), *(f"{rng.choice(_LINKS)} {part}" for part in parts[1:])]
        documents.append(Document.from_segments(str(number), [*segments[:-1], f"{segments[-1]}."]))
    return documents


def facts(stories: int, seed: int, training: bool = True) -> list[Question]:
    """Four animals each hold a thing and sit in a place. Where a thing is takes two facts, which stand apart.

    The choices are the story's four places, so without the story a model can only guess. Such questions are not
    learned alone, so `training` adds one-fact questions, and shorter stories whose wrong choices do not occur in them.
    """
    rng, questions = random.Random(seed), []
    for number in range(stories):
        animals, things, places = (rng.sample(words, 4) for words in (_ANIMALS, _THINGS, _PLACES))
        present = rng.randint(1, 4) if training else 4
        story = [f"{animals[i]} {fact} ." for i in range(present) for fact in (f"holds {things[i]}", f"in {places[i]}")]
        rng.shuffle(story)
        kinds = [("where is", things, places)] * 2
        kinds += [("who holds", things, animals), ("where is", animals, places)] if training else []
        for position, (words, subjects, answers) in enumerate(kinds):
            i, choices = rng.randrange(present), rng.sample(answers, 4)
            question = f"{words} {subjects[i]} ?"
            questions.append(Question(f"{number}.{position}", story, question, choices, [choices.index(answers[i])]))
    return questions
