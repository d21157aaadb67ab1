"""Converts what earlier releases saved into what today's code reads. No other module knows of those releases.

Format 1 is that of commit 538a997, and format 2 that of commit 0178f81. Each function here leaves what today's format
holds as it is. The module does not import JAX, since the configs read it.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar, cast

import numpy as np

from rnncore_jax.errors import InputError
from rnncore_jax.text.markdown import Block
from rnncore_jax.text.sentences import NEWEST_RULES, NEWEST_VERSION, TextRules, cut_at, splitter_offsets
from rnncore_jax.text.tokens import tokenize
from rnncore_jax.text.vocabulary import Vocabulary, commonest_words

Json = Mapping[str, object]
Value = TypeVar("Value")
_log = logging.getLogger(__name__)

# What a model or a run had in effect if it was saved before a setting existed.
_BEFORE_THEY_EXISTED: dict[str, Json] = {
    "both": {
        "schedule": "constant",
        "warmup": 0,
        "weight_decay": 0.0,
        "halving": 0,
        "max_words": 0,
        "resample": "none",
        "calibrate": False,
        "text_rules": 1,
        "sequence_encoder": None,
        "extra_shapes": None,
    },
    "segbot": {
        "hazard_offset": 2.0,
        "regularity": 0.0,
        "cohesion": False,
        "content": False,
        "openings": False,
        "repetition": False,
        "structure": False,
        "encoder_prefix": None,
    },
    "amrnn": {"reader": "summary", "hop": None, "negation": False, "relevance": False, "proximity": False},
}
_RENAMED_WEIGHTS = {"matching.judge": "matching.aggregate", "matching.verdict": "matching.output"}  # After format 2.
_FROM_THE_CORPUS = ("vocabulary_size", "vector_size", "own_vectors", "split_hyphens", "split_sentences")
_NO_STARTING_WEIGHTS = "e3b0c44298fc1c14"  # The fingerprint that a run records if it has no starting weights.
# The ready models of formats 1 and 2, by the fingerprint of their pretrained vectors.
_READY_MODELS = {"84e76cfdbcee2674": "edu", "d8ba06b742626bbc": "topics", "109565cc5fd6a572": "reader"}
_READY_WORDS = Path(__file__).with_name("ready_words.json")  # Their vocabularies, by format and name.


@dataclass(frozen=True)
class _FirstRules(TextRules):
    """Reads text as format 1 did, which knew no Markdown, no technical tokens and no speech without stops."""

    knows_markdown: bool = False
    uses_encoder_pooling: bool = False

    def tokenize(self, text: str, split_hyphens: bool = False) -> tuple[list[str], list[int]]:
        return tokenize(text, split_hyphens, technical=False)

    def sentence_offsets(self, text: str, layout: Sequence[Block] = ()) -> list[int]:
        return splitter_offsets(text)

    def story_sentences(self, text: str) -> list[str]:
        return cut_at(text, splitter_offsets(text))


# A negative version is for an AMRNN that was saved with `match_stems`. Its evidence weights were learned for stems.
_TEXT_RULES = {
    NEWEST_VERSION: NEWEST_RULES,
    1: _FirstRules(),
    -2: TextRules(compares_stems=True),
    -1: _FirstRules(compares_stems=True),
}


def text_rules(version: int) -> TextRules:
    """Return the rules that the setting `text_rules` names."""
    if version not in _TEXT_RULES:
        raise InputError(f"text_rules must be {NEWEST_VERSION}, or those of a saved model, not {version!r}")
    return _TEXT_RULES[version]


def model_settings(kind: str, saved: Json) -> dict[str, object]:
    """Return the settings of a saved model of this kind, "segbot" or "amrnn", as today's config takes them."""
    settings = {**_BEFORE_THEY_EXISTED["both"], **_BEFORE_THEY_EXISTED.get(kind, {}), **saved}
    settings.pop("greedy_limits", None)
    if settings.get("recurrence") == "split":
        settings["recurrence"] = "auto"
    if kind == "amrnn":
        settings["split_hyphens"] = False  # Format 1 saved it as given, and ignored it.
    # Format 1 had no such setting, and compared stems whenever it fine-tuned an encoder.
    tuned_an_encoder = "text_rules" not in saved and saved.get("fine_tune") and saved.get("encoder")
    if settings.pop("match_stems", kind == "amrnn" and tuned_an_encoder):
        settings["text_rules"] = -cast(int, settings["text_rules"])
    return settings


def weights(saved: Mapping[str, Value]) -> dict[str, Value]:
    """Give saved weights today's names. This also serves a PyTorch state dict."""
    renamed = dict(saved)
    for old, new in _RENAMED_WEIGHTS.items():
        renamed = {name.replace(old, new): value for name, value in renamed.items()}
    return renamed


def name_in_checkpoint(format: int, name: str) -> str:
    """Return the name under which a checkpoint of this format holds one of today's arrays."""
    if format <= 2:
        for old, new in _RENAMED_WEIGHTS.items():
            name = name.replace(new, old)
    return name


def has_checksums(format: int, notes: Json) -> bool:
    """Say whether a model's weights come with checksums. Format 1 has none, until its run is saved again."""
    return format > 1 or "checksum" in notes


def vocabulary(notes: Json) -> Vocabulary:
    """Read a model's vocabulary from the notes of its weights. Up to format 2, the words were saved as text."""
    if "digests" in notes:
        return Vocabulary(tuple(cast(Sequence[str], notes["digests"])))
    return Vocabulary.in_order(cast(Sequence[str], notes["words"]))


def members(notes: Json) -> list[Json]:
    """Read the members' records from the notes of a model's weights.

    Up to format 2, members that had lost were calibrated together with the rest. That calibration no longer holds.
    """
    saved = cast(list[Json], notes["members"])
    if "digests" not in notes and any(member.get("status") == "lost" for member in saved):
        return [{**member, "together": member["alone"]} if "alone" in member else member for member in saved]
    return saved


def checkpoint_belongs_to(run_fingerprint: str, run_format: int, named: str | None) -> bool:
    """Say whether a checkpoint that names this fingerprint is a run's own. Those of format 1 name none."""
    return named == run_fingerprint or (named is None and run_format == 1)


def corpus_vocabulary(run_format: int, sequences: Sequence[Sequence[str]], most: int | None) -> Vocabulary:
    """Number a corpus's words as a run of this format does. Up to format 2, the commonest came first."""
    if run_format <= 2:
        return Vocabulary.in_order(commonest_words(sequences, most))
    return Vocabulary.of(sequences, most)


def starts_from_lost_members(run_format: int) -> bool:
    """Say whether a run of this format also took the members of its starting model that had lost."""
    return run_format <= 2


class _Document(Protocol):
    """Describes what this module reads of a SegBot document, whose class the core may not import."""

    sentences: Sequence[int] | None
    texts: Sequence[str] | None

    def from_segments(self, id: str, texts: Sequence[str], *, rules: TextRules) -> "_Document": ...

    def sentence_starts(self, rules: TextRules) -> Sequence[int]: ...


def run(saved: Json, model: Json, train: Sequence[object]) -> dict[str, object]:
    """Return the contents of run.json as today's runs have them.

    Earlier runs recorded less. The rest comes from `model`, which has the settings in the run's model.json or, before
    there is one, just the encoder's name. Failing that, it comes from the training examples.
    """
    format = cast(int, saved["format"])
    if format > 2:
        return dict(saved)
    recorded = cast(Json, saved["settings"])
    kind = str(recorded.get("model"))
    from_corpus = {name: model[name] for name in _FROM_THE_CORPUS if name in model and name != "vocabulary_size"}
    settings = model_settings(kind, {"encoder": model.get("encoder"), **from_corpus, **recorded})
    del settings["encoder"]
    settings = dict.fromkeys(["own loss", "own metric", "own optimizer"]) | settings
    if kind == "segbot" and "split_sentences" not in settings:
        settings["split_sentences"] = settings["level"] == "topic" or _first_split_sentences(train)
    if "distillation of" in str(settings["own loss"]):  # Teachers have other fingerprints now. The labels still count.
        del settings["own loss"]
    others = model_settings(kind, model) if "epochs" in model else {}
    return {"other_settings": others, "start": _ready_start(format, saved), **saved, "settings": settings}


def _first_split_sentences(train: Sequence[object]) -> bool:
    """Say whether format 1 read these documents' sentences apart. It did so if it knew the sentences of most."""
    rules = _FirstRules()
    documents = [cast(_Document, example) for example in train]
    as_read = [one.from_segments("", one.texts, rules=rules) if one.texts else one for one in documents]
    has_known_sentences = [one.sentences is not None or len(one.sentence_starts(rules)) == 1 for one in as_read]
    return 2 * sum(has_known_sentences) > len(documents)


def _ready_start(format: int, saved: Json) -> Json | None:
    """Describe the ready model that an earlier run may have begun from, as today's runs record their start."""
    inputs = cast(Mapping[str, str], saved["inputs"])
    name = _READY_MODELS.get(inputs.get("pretrained vectors", ""))
    words = json.loads(_READY_WORDS.read_bytes())[str(format)].get(name)
    if words is None or inputs.get("starting weights") == _NO_STARTING_WEIGHTS:
        return None
    return {"ready_model": name, "words": words, "is_a_guess": True}


def obeyed_settings(run_format: int, given: Json) -> Json:
    """Leave out the settings that a run of this format ignored, so that its first command resumes it.

    Format 1 took some settings from the corpus whatever was given, and let lists of rates override `members=1`.
    """
    if run_format > 1:
        return given
    ignored = given.keys() & set(_FROM_THE_CORPUS)
    if given.get("members") == 1 and any(np.size(cast(list[float], value)) > 1 for value in given.values()):
        ignored.add("members")
    for name in sorted(ignored):
        _log.warning("this run began in a release that ignored %s, and goes on without it", name)
    return {name: value for name, value in given.items() if name not in ignored}


def advice_on_other_inputs(run_format: int) -> str:
    """Return what to add to the refusal of a run whose inputs differ. Up to format 2, some files were misread."""
    if run_format > 2:
        return ""
    return ". If the files are the same, an earlier release misread them: give this folder as init_from"
