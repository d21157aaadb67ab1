"""Training SegBot on documents."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import optax

from rnncore_jax.model.locations import Folder
from rnncore_jax.train.fitting import run_folder, train_model
from rnncore_jax.train.hooks import Callback, Hooks, Scorer
from rnncore_jax.train.run import settings_to_resume
from rnncore_jax.train.settling import Request, Setup, as_request, featurize, for_arrays, own_vectors, settle
from rnncore_jax.train.step import Loss
from segbot_jax import model as equations
from segbot_jax.batching import epochs
from segbot_jax.config import Config
from segbot_jax.corpus import encode_corpus
from segbot_jax.documents import Document, checked_documents
from segbot_jax.layout import Batch
from segbot_jax.segmenter import Segmenter
from segbot_jax.topics import BAG

_NO_WORDS = {"hashes": 0, "neighbours": 0}
_LEAST_CEILING = 0.98  # Of F1. Reading sentences apart is worth about the rest.


def fit(
    train: Iterable[Document],
    dev: Iterable[Document] | None = None,
    *,
    out: Folder | None = None,
    preset: str = "default",
    init_from: Segmenter | Folder | None = None,
    loss: Loss | str | None = None,
    optimizer: optax.GradientTransformation | None = None,
    metric: Callable[[Segmenter, list[Document]], float] | None = None,
    callback: Callback[Segmenter] | None = None,
    **settings: object,
) -> Segmenter:
    """Train a model, and keep each member's best epoch on `dev` (without `dev`, the last).

    `settings` are fields of `Config`, such as a `pointer` of your own. With `out`, the model and checkpoints go there,
    and the same call resumes. `init_from` gives the architecture and the starting weights.
    docs/extending.md shows `loss(params, batch, key)`, `optimizer`, `metric(model, dev)` and `callback(epoch)`.
    """
    train, dev = checked_documents(train, "fit"), [] if dev is None else checked_documents(dev, "dev")
    if isinstance(loss, str):
        settings["loss"], loss = loss, None
    hooks = Hooks(loss, optimizer, metric, callback)
    hooks.check(settings, dev)

    resumed = settings_to_resume(out)
    setup = _featurize(settle(Segmenter, preset, settings, _implied(train), init_from, resumed), train)
    model = Segmenter.untrained(*setup, to_fit=True)
    train, dev = ([document.read_as(model.config) for document in part] for part in (train, dev))
    data = {"training data": _contents(train), "development data": _contents(dev)}
    with run_folder(out, model, setup, hooks, data) as folder:
        batches = epochs(model.encode(train), model.config)
        scorer = hooks.scorer(dev) or _scorer(model, dev)
        return train_model(model, setup.config, batches, equations.loss, scorer, hooks, folder)


def new(
    train: Iterable[Document] | None = None,
    *,
    preset: str = "default",
    init_from: Segmenter | Folder | None = None,
    **settings: object,
) -> Segmenter:
    """The untrained model that `fit` would start from. For plain arrays, give `vector_size` in place of `train`."""
    if train is None:
        return Segmenter.untrained(*for_arrays(settle(Segmenter, preset, settings, _NO_WORDS, init_from)))
    train = checked_documents(train, "new")
    return Segmenter.untrained(*_featurize(settle(Segmenter, preset, settings, _implied(train), init_from), train))


def prepare(documents: Iterable[Document], config: Config | None = None) -> tuple[Config, list[Batch]]:
    """The config completed with the data's sizes, and one epoch of batches.

    A config that came from `prepare` or from a model is complete already, and its vocabulary is used.
    """
    documents = checked_documents(documents, "prepare")
    config = config or Config().replace(**_implied(documents))
    if (featurizer := config.featurizer) is None:
        config, featurizer, _ = _featurize(as_request(config), documents)
    corpus = encode_corpus([one.read_as(config) for one in documents], featurizer, config, cache=True)
    return config.with_featurizer(featurizer), list(epochs(corpus, config).batches(epoch=1))


def _implied(train: Sequence[Document]) -> Mapping[str, object]:
    return {"level": train[0].level, **({} if train[0].has_words else _NO_WORDS)}


def _featurize(request: Request[Config], train: Sequence[Document]) -> Setup[Config]:
    """Learn what the caller left open, so that raw text is later cut up the way the corpus was."""
    config = request.config
    train = [document.read_as(config) for document in train]
    words = [document.units for document in train if document.has_words and config.level == "edu"]
    learned = own_vectors(request, train[0].id, train[0].vectors)
    if config.level == "topic" and not (learned or request.start or config.vectors or config.encoder):
        learned["vector_size"] = BAG
    if config.split_hyphens is None:
        counts = Counter(word for units in words for word in units)
        hyphenated = sum(count for word, count in counts.items() if "-" in word.strip("-"))
        learned["split_hyphens"] = all(document.texts is None for document in train) and counts["-"] > hyphenated
    if config.split_sentences is None:
        least_ceiling = 0 if request.first_release else _LEAST_CEILING  # Version 0.1 did not look at the labels.
        learned["split_sentences"] = config.level == "topic" or _reads_by_sentence(train, config, least_ceiling)
    return featurize(request, words, **learned)


def _reads_by_sentence(train: Sequence[Document], config: Config, least_ceiling: float) -> bool:
    """That cuts at every sentence's start. So most sentences must be known, and nearly all must start a segment."""
    sentences = [document.sentence_starts(config.text_rules) for document in train]
    known = sum(document.sentences is not None or len(own) == 1 for document, own in zip(train, sentences))
    false_cuts = sum(len(set(own) - {0, *document.starts}) for document, own in zip(train, sentences))
    starts = sum(len({0, *document.starts}) for document in train)
    best_possible_f1 = 2 * starts / (2 * starts + false_cuts)
    return 2 * known > len(train) and best_possible_f1 >= least_ceiling


def _scorer(untrained: Segmenter, dev: Sequence[Document]) -> Scorer[Segmenter] | None:
    if not dev:
        return None
    corpus = untrained.encode(dev)
    if untrained.config.level == "edu":
        return Scorer("F1", lambda model: [scores["f1"] for scores in model.member_scores(corpus)])
    return Scorer("1-Pk", lambda model: [1 - scores["pk"] for scores in model.member_scores(corpus)])


def _contents(documents: Sequence[Document]) -> Iterator[object]:
    for document in documents:
        yield from ([document.units, document.starts, document.sentences], document.vectors)
