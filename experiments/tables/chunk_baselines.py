"""Cuts texts into chunks with two other libraries: LangChain's recursive splitter, and Chonkie's semantic chunker."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from rnncore_jax.errors import require
from rnncore_jax.pretrained.encoder import Encoder
from rnncore_jax.text.markdown import Span

# Where the recursive splitter may cut, from the best place to the worst. The first are LangChain's own.
AT_LINES = ("\n\n", "\n", " ", "")
AT_SENTENCES = ("\n\n", "\n", ". ", "? ", "! ", " ", "")
# Chonkie finds the local minima of the similarity between sentences, and cuts at those under this quantile of them.
# Of five values from 0.05 to its default of 0.8, this one had the best mean recall on the textbook.
_SEMANTIC_THRESHOLD = 0.35


def recursive(text: str, limit: int, separators: Sequence[str]) -> list[Span]:
    """Return the chunks of LangChain's `RecursiveCharacterTextSplitter`, with no overlap."""
    splitter = require("langchain_text_splitters", "retrieval").RecursiveCharacterTextSplitter(
        list(separators), keep_separator="end", chunk_size=limit, chunk_overlap=0
    )
    return located(splitter.split_text(text), text)


def semantic(text: str, limit: int, encoder: Encoder) -> list[Span]:
    """Return the chunks of Chonkie's `SemanticChunker`, which compares sentences by the encoder's vectors.

    It never cuts within a sentence, so the recursive splitter cuts any chunk that is over the limit.
    """
    chonkie = require("chonkie", "retrieval")

    class Embeddings(chonkie.BaseEmbeddings):  # type: ignore[name-defined]
        dimension = encoder.width

        def embed(self, text: str) -> Float[np.ndarray, "width"]:
            return self.embed_batch([text])[0]

        def embed_batch(self, texts: list[str]) -> list[Float[np.ndarray, "width"]]:
            return list(encoder.sentence_vectors(texts, cache=True))

        def get_tokenizer(self) -> str:
            return "character"

    chunks = []
    for chunk in chonkie.SemanticChunker(Embeddings(), threshold=_SEMANTIC_THRESHOLD, chunk_size=limit).chunk(text):
        chunks += [chunk.text[start:end] for start, end in recursive(chunk.text, limit, AT_SENTENCES)]
    return located(chunks, text)


def located(chunks: Iterable[str], text: str) -> list[Span]:
    """Find the chunks in a text, where each comes after the one before.

    >>> located(["a", "a b"], "a a b")
    [Span(start=0, end=1), Span(start=2, end=5)]
    """
    spans = []
    end = 0
    for chunk in chunks:
        start = text.index(chunk, end)
        end = start + len(chunk)
        spans.append(Span(start, end))
    return spans
