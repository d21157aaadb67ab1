"""This module computes the vectors of words and sentences with a pretrained encoder.

A "piece" is one of the encoder's own tokens, of which a word has one or more. A "chunk" is a run of pieces that the
encoder reads at once, between the two special tokens that open and close it, such as BERT's [CLS] and [SEP].
"""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import jax
import numpy as np
from jax.stages import Wrapped
from jaxtyping import Bool, Float, Int
from safetensors import SafetensorError
from tokenizers import Tokenizer

from rnncore_jax.errors import InputError
from rnncore_jax.nn import bert as transformer
from rnncore_jax.nn.bert import Bert
from rnncore_jax.nn.precision import current_precision
from rnncore_jax.pretrained.bert_files import read_architecture, read_bert, read_tokenizer
from rnncore_jax.pretrained.cache import cached, not_cached, reserve
from rnncore_jax.pretrained.hub import Pinned, PinnedRepository, Repository
from rnncore_jax.pretrained.pooling import Pooling
from rnncore_jax.runtime.cache import cache_folder
from rnncore_jax.runtime.compiling import check_not_forked, compile_all, compiled, two_at_a_time
from rnncore_jax.runtime.shapes import Sizes, in_groups, padded, round_up, snug_batches, standard_batches

_SPECIAL_TOKENS = 2  # One opens each chunk, and one closes it.
_CHUNK_PIECES = 256  # The most that the encoder reads at once, for word vectors.
_WORD_PIECES = 16  # The most that are kept of one word.
_MARGIN_DIVISOR = 8  # Where a sequence is cut into chunks, a word has an eighth of a chunk as context on each side.
_CHARACTERS_A_PIECE = 200  # No piece has this many. Text beyond what the kept pieces could span is never split.
_OPENING_DECAY = 0.75  # In a sentence's opening, each piece weighs this fraction of the one before.

_MANY_CHUNKS = 1000  # A job of this size is large: it repays compiling more shapes.
_LARGE_JOB_PIECES = 2048  # In a batch of a large job.
_STANDARD_PIECES = 256  # In a batch of any smaller job.
_SHORTEST_STANDARD_LENGTH = 32  # Pieces. A smaller job pads every chunk to a power of two, from this one up.
_WORDS_A_ROUND = 100_000  # The vectors of this many are held at once while the cache is filled.
_GIGABYTE = 2**30

_log = logging.getLogger(__name__)
_word_states = compiled(transformer.word_vectors)  # Gives the mean of the upper layers' states, for words.
_last_states = compiled(transformer.encode)  # Gives the last layer's states, for sentences.
_last_and_middle_states = compiled(transformer.last_and_middle)  # Also gives the middle layer's, for openings.


@dataclass(frozen=True, eq=False)
class Encoder:
    """Holds a pretrained transformer with its tokenizer, and computes the vectors of words and sentences."""

    bert: Bert
    table: Float[np.ndarray, "pieces width"]  # The input vector of each piece.
    tokenizer_json: str
    pooling: Pooling = field(default_factory=Pooling)
    revision: str | None = None  # NAME@COMMIT, if it came from the hub.
    is_warm: bool = field(default=False, init=False)  # Whether `warm_up` has been called.

    @classmethod
    def load(cls, name: str | Pinned, layers: int = 0, pooled: bool = True, prefix: str | None = None) -> Self:
        """Load an encoder from a folder or the hub. The weights come last, so that a refusal costs no large download.

        Args:
            name: A folder, the hub's `user/model` with any `@revision`, or a pinned model.
            layers: How many of the lowest layers to keep, or 0 for all.
            pooled: Whether to read how the model makes a sentence's vector. Otherwise it is the mean of the pieces'.
            prefix: Text to put before each sentence, in place of the model's own.
        """
        repository = PinnedRepository(name) if isinstance(name, Pinned) else Repository(name)
        with _refusing_damage(repository.name):
            architecture = read_architecture(repository, layers)
            pooling = Pooling.read(repository) if pooled else Pooling()
            tokenizer_json = read_tokenizer(repository)
            bert, table = read_bert(repository, architecture)
        if prefix is not None:
            pooling = pooling.replace(prefix=prefix)
        return cls(bert, table, tokenizer_json, pooling, repository.revision)

    @property
    def width(self) -> int:
        """Return the width of a sentence's vector. Unless the encoder was loaded as `pooled`, a word's is as wide."""
        return self.pooling.width(self.table.shape[1])

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the tokenizer, the pooling and all the weights."""
        digest = hashlib.sha1(self.tokenizer_json.encode(), usedforsecurity=False)
        if changes := self.pooling.changes():
            digest.update(json.dumps(changes).encode())
        for array in jax.tree.leaves((self.table, self.bert, self.pooling)):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def word_vectors(self, sequences: Sequence[Sequence[str]], cache: bool = False) -> Float[np.ndarray, "words width"]:
        """Return a vector for each word, with the sequences end to end. With `cache`, they are kept on disk.

        A word's vector is the mean of the states of its first piece and its last.
        """
        width = self.table.shape[1]

        def compute(part: Sequence[Sequence[str]]) -> list[np.ndarray]:
            chunks, places = self.chunks(part)
            first_word_of = np.searchsorted(places[:, 0], np.arange(len(chunks) + 1))
            vectors = np.empty((len(places), width), np.float32)
            for chunk, states in self._run(_word_states, chunks):
                words = slice(first_word_of[chunk], first_word_of[chunk + 1])
                vectors[words] = states[places[words, 1:]].mean(1)
            sequence_ends = np.cumsum([len(sequence) for sequence in part])
            return np.split(vectors, sequence_ends[:-1])

        by_sequence = cached(self._cache_name("words"), sequences, compute) if cache else compute(sequences)
        return np.concatenate(by_sequence).reshape(-1, width)

    def cache_word_vectors(self, sequences: Sequence[Sequence[str]]) -> None:
        """Put a corpus's word vectors in the cache. Sequences of like length go together, which wastes less padding."""
        name = self._cache_name("words")
        bytes_a_word = self.table[0].nbytes
        reserve(name, sequences, sum(map(len, sequences)) * bytes_a_word)
        missing = sorted(not_cached(name, sequences), key=len)
        if words := sum(map(len, missing)):
            gigabytes = words * bytes_a_word / _GIGABYTE
            with suppress(OSError):  # Without a cache, nothing is added.
                _log.warning("encoding %s words, which add %.1f GB to %s", f"{words:,}", gigabytes, cache_folder())
        for group in in_groups(missing, len, _WORDS_A_ROUND):
            self.word_vectors(group, cache=True)

    def sentence_vectors(
        self, sentences: Sequence[str], cache: bool = False, openings: bool = False
    ) -> Float[np.ndarray, "sentences width"]:
        """Return a vector for each sentence: the last layer's states, pooled over the sentence's pieces.

        A sentence is cut off where the encoder's input is full. With `cache`, the vectors are kept on disk. With
        `openings`, each vector is followed by that of the sentence's opening, which is as wide as a piece's state.
        """
        pooling = self.pooling
        capacity = min(pooling.max_length, len(self.bert.positions)) - _SPECIAL_TOKENS

        def split(texts: Sequence[str]) -> list[list[int]]:
            if pooling.prefix:
                texts = [(pooling.prefix + text).strip() for text in texts]
            if pooling.lower_case:
                texts = [text.lower() for text in texts]
            return self._first_pieces(texts, capacity)

        prefix_pieces = len(split([""])[0])

        def pool(states: np.ndarray) -> np.ndarray:
            if not openings:
                return pooling(states, prefix_pieces)
            last, middle = states.swapaxes(0, 1)
            return np.concatenate([pooling(last, prefix_pieces), _opening(middle, prefix_pieces)])

        def compute(part: Sequence[str]) -> list[np.ndarray]:
            opening, closing = self._tokenizer.encode("").ids
            chunks = [[opening, *ids, closing] for ids in split(part)]
            function = _last_and_middle_states if openings else _last_states
            vectors = {index: pool(states) for index, states in self._run(function, chunks)}
            return [vectors[index] for index in range(len(part))]

        name = self._cache_name("sentences and openings" if openings else "sentences")
        by_sentence = cached(name, sentences, compute) if cache else compute(sentences)
        return np.stack(by_sentence)

    def chunks(self, sequences: Sequence[Sequence[str]]) -> tuple[list[list[int]], Int[np.ndarray, "words 3"]]:
        """Cut sequences of words into chunks, which are runs of word pieces that fit the encoder.

        The chunks of a long sequence overlap, so that each word has context on both sides.

        Returns the ids of each chunk's pieces, and every word's place: (chunk, first piece, last piece).
        """
        opening, closing = self._tokenizer.encode("").ids
        capacity = min(_CHUNK_PIECES, len(self.bert.positions)) - _SPECIAL_TOKENS
        margin = capacity // _MARGIN_DIVISOR
        words = list(dict.fromkeys(word for sequence in sequences for word in sequence))
        ids_by_word = self._first_pieces([f" {word}" for word in words], most=min(_WORD_PIECES, capacity // 2))
        pieces = {word: ids or [closing] for word, ids in zip(words, ids_by_word)}  # Every word needs a piece.

        chunks: list[list[int]] = []
        places: list[tuple[int, int, int]] = []
        for sequence in sequences:
            ids = [piece for word in sequence for piece in pieces[word]]
            word_end = 0  # This and the next two are positions in `ids`.
            chunk_start = 0
            reach = -1  # A word that ends beyond this needs a new chunk.
            for word in sequence:
                word_start = word_end
                word_end += len(pieces[word])
                if word_end > reach:
                    chunk_start = max(0, min(word_start - margin, len(ids) - capacity))
                    chunk_end = chunk_start + capacity
                    chunks.append([opening, *ids[chunk_start:chunk_end], closing])
                    reach = len(ids) if chunk_end >= len(ids) else chunk_end - margin
                # The opening token moves every piece of the chunk on by one.
                places.append((len(chunks) - 1, 1 + word_start - chunk_start, word_end - chunk_start))
        return chunks, np.array(places, np.int32).reshape(-1, 3)

    def inputs(
        self, chunks: Sequence[Sequence[int]], rows: int, length: int
    ) -> tuple[Float[np.ndarray, "rows length width"], Bool[np.ndarray, "rows length"]]:
        """Pad chunks into a batch, and return the pieces' vectors and their mask. The positions limit the length."""
        ids, mask = padded(chunks, rows, min(length, len(self.bert.positions)))
        return self.table[ids], mask

    def warm_up(self, sentences: bool, openings: bool = False) -> None:
        """Compile the encoder for every standard batch shape. From then on, every job keeps to those shapes.

        The arguments say which vectors will be asked for: those of words, of sentences, or of sentences with openings.
        """
        for_sentences = _last_and_middle_states if openings else _last_states
        function = for_sentences if sentences else _word_states
        longest = min(self.pooling.max_length if sentences else _CHUNK_PIECES, len(self.bert.positions))
        standard = [*_standard_shapes(longest, single=True), *_standard_shapes(longest, single=False)]
        shapes = {(sizes["rows"], sizes["length"]) for sizes in standard}
        compile_all(function.lower(self._on_device, *self.inputs([], rows, length)) for rows, length in shapes)
        object.__setattr__(self, "is_warm", True)

    def _run(self, function: Wrapped, chunks: list[list[int]]) -> Iterator[tuple[int, np.ndarray]]:
        """Run the transformer on chunks in batches. Yield each chunk's index, with its states [pieces, width]."""
        check_not_forked()
        lengths = list(map(len, chunks))
        if len(chunks) >= _MANY_CHUNKS and not self.is_warm:
            batches = snug_batches(lengths, budget=_LARGE_JOB_PIECES)
        else:
            shapes = _standard_shapes(max(lengths, default=0), single=len(chunks) == 1)
            batches = standard_batches(lengths, shapes)

        def arguments(indices: list[int], sizes: Sizes) -> tuple[Bert, np.ndarray, np.ndarray]:
            vectors, mask = self.inputs([chunks[index] for index in indices], sizes["rows"], sizes["length"])
            return self._on_device, vectors, mask

        calls = ((indices, arguments(indices, sizes)) for indices, sizes in batches)
        for indices, states in two_at_a_time(function, calls):
            for index, row in zip(indices, np.asarray(states)):
                yield index, row[: lengths[index]]

    def _first_pieces(self, texts: Sequence[str], most: int) -> list[list[int]]:
        """Return the ids of the first `most` pieces of each text, without special tokens."""
        openings = [text[: most * _CHARACTERS_A_PIECE] for text in texts]
        encodings = self._tokenizer.encode_batch_fast(openings, add_special_tokens=False)
        return [encoding.ids[:most] for encoding in encodings]

    def _cache_name(self, unit: str) -> str:
        """Return the name under which the cache keeps this encoder's vectors of a unit, such as "words".

        It has the device and the precision, since vectors differ in their last digits between devices, and from the
        third digit where products are rounded.
        """
        return f"{self.fingerprint} {unit} {jax.local_devices()[0].device_kind} {current_precision()}"

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Build the tokenizer, with no padding or truncation. Refuse one that lacks BERT's two special tokens."""
        try:
            tokenizer = Tokenizer.from_str(self.tokenizer_json)
        except Exception as error:  # The library raises the base class.
            raise InputError(f"the encoder's tokenizer.json is damaged ({error})") from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if len(tokenizer.encode("").ids) != _SPECIAL_TOKENS:
            raise InputError("the encoder's tokenizer must put a mark before and after each text, as BERT's does")
        return tokenizer

    @cached_property
    def _on_device(self) -> Bert:
        """Return the transformer's weights on the device, to which they are copied once."""
        return jax.device_put(self.bert)


def count_layers(name: str) -> int:
    """Return the number of layers of the encoder in a folder or on the hub. Only its config is read."""
    with _refusing_damage(name):
        return read_architecture(Repository(name), layers=0).layers


def _opening(states: Float[np.ndarray, "pieces width"], prefix_pieces: int) -> Float[np.ndarray, "width"]:
    """Return a mean of a sentence's states in which its first few pieces have most of the weight.

    The special token and any prefix before the sentence are left out.
    """
    own = states[min(1 + prefix_pieces, len(states) - 1) :]
    return np.average(own, axis=0, weights=_OPENING_DECAY ** np.arange(len(own))).astype(np.float32)


def _standard_shapes(longest: int, single: bool) -> list[Sizes]:
    """List the batch shapes of a small job: one for each doubling of the length, until `longest` pieces fit.

    With `single`, the job has one chunk, and so each shape has one row.
    """
    shapes = []
    length = _SHORTEST_STANDARD_LENGTH
    while length <= round_up(max(longest, _SHORTEST_STANDARD_LENGTH)):
        rows = 1 if single else max(1, _STANDARD_PIECES // length)
        shapes.append({"rows": rows, "length": length})
        length *= 2
    return shapes


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    """Turn the errors that damaged or incomplete files cause into an `InputError` that names the encoder."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, SafetensorError) as error:
        raise InputError(f"{name}: the encoder is damaged or incomplete ({error!r})") from error
