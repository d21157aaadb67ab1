"""The retrieval experiment reads its questions, runs the other libraries' chunkers fairly, and scores by character."""

from functools import partial

import numpy as np
import pytest

from experiments.corpora import retrieval as corpora
from experiments.corpora.retrieval import Collection, Query
from experiments.tables import chunk_baselines, retrieval
from rnncore_jax.text.markdown import Span

WORDS = ["bees", "bread", "ships", "rain", "glass", "wool", "salt"]
TEXT = "".join(f"This sentence is all about {word}, and nothing else. " for word in WORDS for _ in range(6))
PAGE = """---
title: "Bees"
---

A hive holds many workers. Only the queen lays the eggs in a hive.

### Multiple Choice

<div data-type="exercise">
<div data-type="problem">
QUESTION

1.  the drone
2.  the queen
{: type="a"}

</div>
<div data-type="solution">
B

</div>
</div>
"""


class CountingEncoder:
    """Stands in for an encoder, with a dimension for each of `WORDS`."""

    width = len(WORDS)

    def sentence_vectors(self, texts, cache):
        return np.array([[text.count(word) + 0.01 for word in WORDS] for text in texts], np.float32)


@pytest.mark.parametrize("limit", [30, 120, 400])
@pytest.mark.parametrize(
    "chunker",
    [
        partial(chunk_baselines.recursive, separators=chunk_baselines.AT_LINES),
        partial(chunk_baselines.recursive, separators=chunk_baselines.AT_SENTENCES),
        partial(chunk_baselines.semantic, encoder=CountingEncoder()),
    ],
)
def test_a_baseline_keeps_every_word_and_obeys_the_limit(chunker, limit):
    chunks = [TEXT[start:end] for start, end in chunker(TEXT, limit)]
    assert " ".join(chunks).split() == TEXT.split()
    assert limit / 3 < max(map(len, chunks)) <= limit


def test_the_five_nearest_chunks_of_all_texts_are_scored():
    collection = Collection(
        {"a": "bees rain salt", "b": "wool bees bees bees bees bees"},
        [Query("salt?", "a", [Span(10, 14)]), Query("bees?", "a", [Span(0, 9)])],
    )

    def words(text, limit):
        return chunk_baselines.located(text.split(), text)

    chunkers = {retrieval.OURS: words, "whole": lambda text, limit: [Span(0, len(text))]}
    result = retrieval.compare(collection, chunkers, 400, CountingEncoder())
    ours, whole = result["chunkers"].values()
    assert ours["recall"]["mean"] == pytest.approx((1 + 4 / 9) / 2)
    assert ours["iou"]["mean"] == pytest.approx((4 / 20 + 4 / 25) / 2)
    assert whole["recall"] == {"mean": 1, "interval": [1, 1], "lead": pytest.approx([4 / 9 - 1, 0])}
    assert retrieval.cells("row", result)[1][:4] == ["row", "whole", 22, "100.0"]


@pytest.mark.parametrize(
    "question, answers",
    [
        ("Who lays the eggs?", ["Only the queen lays the eggs in a hive."]),
        ("Who does not lay the eggs?", []),
        ("Which insect grows largest?", []),
    ],
)
def test_a_review_question_is_kept_only_if_a_sentence_answers_it(question, answers, tmp_path):
    folder = tmp_path / "openstax" / "biology" / "contents"
    folder.mkdir(parents=True)
    (folder / "m1.md").write_text(PAGE.replace("QUESTION", question))
    texts, queries = corpora.textbook("biology", tmp_path)
    assert texts["biology/m1"].startswith("# Bees\n\nA hive")
    assert [texts[query.text][slice(*query.spans[0])] for query in queries] == answers


def test_a_key_term_is_answered_by_its_sentence_and_an_indexed_term_is_not_asked(tmp_path):
    folder = tmp_path / "openstax" / "biology" / "contents"
    folder.mkdir(parents=True)
    prose = 'A **hive**{: data-type="term" .no-emphasis} is full. A **drone**{: data-type="term"} is a male bee.'
    (folder / "m1.md").write_text(f"We saw a drone fly.\n\n{prose}")
    texts, (query,) = corpora.textbook("biology", tmp_path)
    assert query.question == "What is meant by drone?"
    assert texts[query.text][slice(*query.spans[0])] == "A drone is a male bee."


def test_the_benchmark_keeps_the_questions_on_its_three_texts(tmp_path):
    folder = tmp_path / "chunking"
    (folder / "corpora").mkdir(parents=True)
    for name in ("finance", "state_of_the_union", "wikitexts"):
        (folder / "corpora" / f"{name}.md").write_text(f"On {name}.")
    references = '"[{""content"": ""finance"", ""start_index"": 3, ""end_index"": 10}]"'
    rows = ["question,references,corpus_id", f"What?,{references},finance", f"Who?,{references},pubmed"]
    (folder / "questions_df.csv").write_text("\n".join(rows))
    assert corpora.benchmark(tmp_path).queries == [Query("What?", "finance", [Span(3, 10)])]
