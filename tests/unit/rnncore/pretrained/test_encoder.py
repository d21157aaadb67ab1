"""Tiny random encoders of each family, built on the spot, against `transformers`."""

import json
import shutil
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import amrnn_jax as amrnn
import segbot_jax as segbot
from rnncore_jax.data import table
from rnncore_jax.nn import bert
from rnncore_jax.pretrained import encoder as module
from rnncore_jax.pretrained.encoder import Encoder
from rnncore_jax.pretrained.hub import Repository
from segbot_jax.data.batching import epochs
from segbot_jax.toy import clauses
from tests.helpers.encoders import PIECES, build
from tests.helpers.support import QUESTIONS, SMALL, assert_close, compilations

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WITH_OPENINGS = {"cohesion": True, "openings": True}


def layers_of(model, ids):
    with torch.no_grad():
        return np.stack([x[0].numpy() for x in model(torch.tensor([ids]), output_hidden_states=True).hidden_states])


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta", "DistilBert", "MPNet"])
def test_equal_to_transformers(tmp_path, family):
    model, encoder = build(tmp_path, family), Encoder.load(str(tmp_path))
    layers = layers_of(model, [0, 4, 5, 6, 7, 2])
    assert_close(encoder.sentence_vectors(["the pump stopped", "the"])[0], layers[-1].mean(0), 1e-4)
    upper = layers[3:].mean(0)
    assert_close(
        encoder.word_vectors([["the", "pump", "stopped"]]), np.stack([upper[1], upper[2], upper[3:5].mean(0)]), 1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("level", "inputs"), [("edu", {}), ("topic", {}), ("topic", WITH_OPENINGS)])
def test_a_warm_model_compiles_nothing_for_its_encoder(level, inputs, tmp_path):
    build(tmp_path, positions=70, layers=1)
    train = [segbot.Document("a", ["the", "pump"], [0], level=level)]
    model = segbot.new(train, **SMALL | inputs | {"encoder": str(tmp_path), "window": 8}).warm_up()
    sentences = ["the pump stopped " * count + "." for count in (1, 12, 40)]
    with compilations() as compiled:
        model.segment_many([*sentences, " ".join(sentences), *(f"the {n} pump" for n in range(1100))])
        for sentence in sentences:
            model.segment(sentence)
    assert not compiled
    with pytest.raises(segbot.InputError, match="warm_up needs a frozen encoder"):
        segbot.new(clauses(2, 0), encoder=str(tmp_path), fine_tune=True).warm_up()


def test_products_in_bfloat16_are_a_little_different(tmp_path):
    build(tmp_path)
    encoder, words = Encoder.load(str(tmp_path), layers=1), [["the", "pump"]]
    with jax.default_matmul_precision("bfloat16"):
        rounded = encoder.word_vectors(words)
    assert 1e-5 < np.abs(rounded - encoder.word_vectors(words)).max() < 0.1


def test_a_large_job_gets_the_same_vectors_at_the_callers_precision(tmp_path, monkeypatch):
    build(tmp_path)
    encoder = Encoder.load(str(tmp_path), layers=1)
    texts = np.random.default_rng(0).choice(["the", "pump", "stopped"], (900, 8)).tolist()
    expected = encoder.word_vectors(texts)
    monkeypatch.setattr(module, "_MANY_CHUNKS", 1)
    assert_close(encoder.word_vectors(texts), expected)
    with jax.default_matmul_precision("bfloat16"):
        assert np.abs(encoder.word_vectors(texts[:1]) - expected[:8]).max() > 1e-4


@pytest.mark.slow
def test_an_encoder_brings_its_own_defaults_but_not_to_a_run_that_began_without_them(tmp_path):
    build(tmp_path / "encoder", layers=12)
    train, tiny = clauses(4, 0), {"encoder": tmp_path / "encoder", "hidden": 4, "layers": 1, "epochs": 1}
    model = segbot.fit(train, train, dropout=0.1, **tiny)
    config = model.config
    assert (config.encoder_layers, config.hashes, config.learning_rate, config.dropout) == (8, 0, 2e-3, 0.1)
    assert model.calibration.threshold is not None
    assert segbot.new(train, preset="paper", **tiny).config.encoder_layers == 0

    first_release = {"encoder_layers": 0, "hashes": 4096, "learning_rate": 6e-3, "dropout": 0.4, "batch_size": 64}
    segbot.fit(train, train, out=tmp_path / "run", calibrate=False, **tiny | first_release)
    resumed = segbot.fit(train, train, out=tmp_path / "run", **tiny | {"epochs": 2})
    assert {name: getattr(resumed.config, name) for name in first_release} == first_release
    assert resumed.calibration.threshold is None


def test_mpnet_equals_transformers_at_every_distance_after_a_save(tmp_path):
    model = build(tmp_path / "encoder", "MPNet", positions=200)
    segbot.new(clauses(2, 0), encoder=tmp_path / "encoder", **SMALL).save(tmp_path / "model")
    encoder, ids = (
        segbot.load(tmp_path / "model").featurizer.source,
        np.random.default_rng(0).integers(2, 11, 190).tolist(),
    )
    assert_close(
        jax.jit(bert.encode)(encoder.bert, *encoder.inputs([ids], 1, 192))[0, :190], layers_of(model, ids)[-1], 1e-4
    )


@pytest.mark.parametrize("lower_case", [True, False])
def test_sharded_weights_and_a_plain_vocabulary(tmp_path, lower_case):
    model = build(tmp_path, max_shard_size="10KB")
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text("\r\n".join(PIECES) + "\r\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower_case}))
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    expected = layers_of(model, [0, 4 if lower_case else 3, 6, 7, 10, 2])[-1].mean(0)
    assert_close(Encoder.load(str(tmp_path)).sentence_vectors(["The stopped."])[0], expected, 1e-4)


def as_sentence_transformer(folder, pooling, later=()):
    modules = [("", "Transformer"), ("1", "Pooling"), *(("2", kind) for kind in later)]
    files = {
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules],
        "1/config.json": pooling,
        "2/config.json": {"bias": True, "activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"a": "when ", "b": "the "}, "default_prompt_name": "a"},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, lambda x: np.r_[x[0], x.max(0)]),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda x: x[2:].mean(0)),
        ({"pooling_mode": ["lasttoken", "mean_sqrt_len_tokens"]}, lambda x: np.r_[x[-1], x.sum(0) / 6**0.5]),
        ({"pooling_mode_weightedmean_tokens": True}, lambda x: np.arange(1, 7, dtype="f") @ x / 21),
    ],
)
def test_a_sentence_transformers_pooling_length_and_prefix(tmp_path, pooling, pool):
    model = build(tmp_path)
    as_sentence_transformer(tmp_path, pooling)
    expected = pool(layers_of(model, [0, 9, 5, 6, 7, 2])[-1])
    assert_close(Encoder.load(str(tmp_path)).sentence_vectors(["Pump stopped because"])[0], expected, 1e-4)


@pytest.mark.parametrize(("layers", "middle"), [(1, 1), (3, 2), (4, 2)])
def test_an_opening_is_a_fading_mean_of_the_middle_layer_after_the_prefix(tmp_path, layers, middle):
    model = build(tmp_path, layers=layers)
    encoder = Encoder.load(str(tmp_path), prefix="when ")
    states = layers_of(model, [0, 9, 5, 6, 7, 2])
    weights = np.array([64, 48, 36, 27], "f") / 175
    encoder.sentence_vectors(["pump stopped"], cache=True)  # That entry has no opening, and must not be used.
    found = encoder.sentence_vectors(["pump stopped", ""], cache=True, openings=True)
    assert_close(found[0], np.r_[states[-1].mean(0), weights @ states[middle, 2:]], 1e-4)
    assert np.isfinite(found[1]).all()


def test_openings_learns_from_the_first_word_and_is_saved(tmp_path):
    def document(seed):
        opens = np.random.default_rng(seed).permutation(np.arange(12) < 6)  # Cosines cannot tell which half is which.
        units = [f"{'when' if one else 'the'} pump stopped" for one in opens]
        return segbot.Document("", units, sorted({0, *np.flatnonzero(opens)}), level="topic")

    build(tmp_path / "encoder")
    documents = [document(seed) for seed in range(72)]
    quickly = {"hidden": 8, "batch_size": 8, "epochs": 20, "learning_rate": 1e-2, "average": 0, "quiet": True}
    quickly |= {"neighbours": 1, "dropout": 0}
    segbot.fit(documents[:64], out=tmp_path / "run", encoder=tmp_path / "encoder", **WITH_OPENINGS, **quickly)
    assert segbot.load(tmp_path / "run").evaluate(documents[64:])["f1"] == 1


def test_openings_refuses_an_encoder_with_two_widths(tmp_path):
    build(tmp_path)
    as_sentence_transformer(tmp_path, {"pooling_mode": ["cls", "mean"]})
    with pytest.raises(segbot.InputError, match="32 numbers for a sentence and 16 for a word"):
        segbot.fit([segbot.Document("", ["the", "pump"], [0, 1], level="topic")], encoder=tmp_path, **WITH_OPENINGS)


def test_a_topic_model_keeps_its_dense_layer_norm_and_own_prefix(tmp_path):
    folder = tmp_path / "encoder"
    model, weight = build(folder), np.random.default_rng(0).normal(size=(3, 16)).astype("f")
    as_sentence_transformer(folder, {"pooling_mode": "cls"}, later=["Dense", "Normalize"])
    save_file({"linear.weight": weight, "linear.bias": np.ones(3, "f")}, folder / "2/model.safetensors")
    documents = [segbot.Document("", ["pump", "stopped"], level="topic")]
    segbot.new(documents, encoder=folder, encoder_prefix="the ", neighbours=0, **SMALL).save(tmp_path / "model")
    loaded, expected = segbot.load(tmp_path / "model"), np.tanh(weight @ layers_of(model, [0, 4, 5, 2])[-1, 0] + 1)
    assert loaded.config.vector_size == 3
    assert_close(loaded.encode(documents).table.vectors[0], expected / np.linalg.norm(expected), 1e-4)

    as_sentence_transformer(folder, {"pooling_mode": "cls"}, later=["LayerNorm"])
    with pytest.raises(segbot.InputError, match="its modules are Transformer, Pooling, LayerNorm"):
        segbot.new(documents, encoder=folder)
    assert segbot.new(clauses(2, 0), encoder=folder, **SMALL).config.vector_size == 16  # Words need no pooling.


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.slow),
        pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.slow),
    ],
)
def test_a_published_model_equals_transformers(name):
    try:
        encoder = Encoder.load(name)
    except segbot.InputError as error:
        pytest.skip(str(error))
    text, folder = "Although it rained, we left.", Repository(name).file("config.json").parent
    (ids,), _ = encoder.chunks([[text]])
    expected = layers_of(transformers.AutoModel.from_pretrained(folder).eval(), ids)[-1]
    assert_close(jax.jit(bert.encode)(encoder.bert, *encoder.inputs([ids], 1, 16))[0, : len(ids)], expected, 1e-4)


def test_every_word_of_a_long_text_gets_its_own_pieces_with_context(tmp_path):
    build(tmp_path)
    words = np.random.default_rng(0).choice(["the", "pump", "stopped", "\u200b"], 300).tolist()
    chunks, slots = Encoder.load(str(tmp_path)).chunks([words])
    pieces = {"the": [4], "pump": [5], "stopped": [6, 7], "\u200b": [3]}
    assert [chunks[chunk][first : last + 1] for chunk, first, last in slots] == [pieces[word] for word in words]
    assert max(map(len, chunks)) == 40
    assert all(first > 4 and last < 35 for _, first, last in slots[10:-10])


def test_features_are_computed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGBOT_AMRNN_CACHE", str(tmp_path / "cache"))
    build(tmp_path)
    texts = [["the", "pump"], ["when"]]
    first = Encoder.load(str(tmp_path)).word_vectors(texts, cache=True)
    assert not np.allclose(Encoder.load(str(tmp_path), layers=2).word_vectors(texts, cache=True), first)
    monkeypatch.setattr(module, "_word_states", None)
    np.testing.assert_array_equal(Encoder.load(str(tmp_path)).word_vectors(texts, cache=True), first)


def test_features_of_another_device_or_precision_are_not_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGBOT_AMRNN_CACHE", str(tmp_path / "cache"))
    build(tmp_path)
    encode = partial(Encoder.load(str(tmp_path)).word_vectors, [["the", "pump"]], cache=True)
    computed, run = [], Encoder._run
    monkeypatch.setattr(Encoder, "_run", lambda *arguments: computed.append(1) or run(*arguments))
    encode()
    encode()
    with jax.default_matmul_precision("bfloat16"):
        encode()
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(device_kind="TPU v5 lite")])
    encode()
    assert len(computed) == 3


@pytest.mark.slow
def test_a_frozen_model_goes_on_to_fine_tuning_and_stands_alone(tmp_path):
    build(tmp_path / "encoder")
    documents = clauses(16, 0)
    frozen = segbot.fit(documents, encoder=tmp_path / "encoder", encoder_layers=1, **SMALL)
    assert frozen.params.embedding.encoder is None
    shutil.rmtree(tmp_path / "encoder")
    still = {"learning_rate": 1e-12, "epochs": 1, "buckets": 1, "quiet": True}
    tuned = segbot.fit(documents, init_from=frozen, fine_tune=True, out=tmp_path / "run", **still)
    moved = np.abs(
        tuned.params.embedding.encoder.layers.query.weight[0] - frozen.featurizer.source.bert.layers.query.weight
    )
    assert 0 < moved.max() < 2 * tuned.config.encoder_learning_rate
    found, expected = (
        model.segment("the pump stopped when the pump stopped.") for model in (segbot.load(tmp_path / "run"), frozen)
    )
    assert [one.probability for one in found] == pytest.approx([one.probability for one in expected], abs=0.01)


def test_unusable_encoders_are_named(tmp_path):
    with pytest.raises(segbot.InputError, match=r"has no config\.json"):
        Encoder.load(str(tmp_path))
    build(tmp_path)
    with pytest.raises(segbot.InputError, match="encoder_layers is 9"):
        Encoder.load(str(tmp_path), 9)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(segbot.InputError, match="a gpt2 model"):
        Encoder.load(str(tmp_path))


def test_fine_tuning_keeps_amrnns_evidence_and_pruning_on_the_frozen_vectors(tmp_path):
    build(tmp_path)
    story = ["the pump stopped .", "because when .", "when the pump ."]
    questions = [amrnn.Question("", story, "when ?", ["the pump", "stopped", "because ."], [0])]
    small = {"hidden": 2, "prune": 8, "evidence": True}
    frozen = amrnn.new(questions, encoder=tmp_path, encoder_layers=1, **small)
    tuned, stems = amrnn.new(questions, init_from=frozen, fine_tune=True), amrnn.new(questions, **small)
    (expected,), (found,), (by_stems,) = (model.batches(questions) for model in (frozen, tuned, stems))
    assert_close([found.evidence, found.sentence_ends], [expected.evidence, expected.sentence_ends])
    assert not np.allclose(by_stems.evidence, expected.evidence, atol=0.1)


def test_a_large_corpus_is_streamed_from_the_cache_in_the_same_batches(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SEGBOT_AMRNN_CACHE", str(tmp_path / "cache"))  # The shared one outlives a run of the tests.
    build(tmp_path)
    model = amrnn.new(QUESTIONS, encoder=tmp_path, encoder_layers=1, hidden=2, batch_size=1, evidence=True)
    held = list(model.batches(QUESTIONS))
    monkeypatch.setattr(table, "MOST_BYTES_HELD", 0)
    assert isinstance(model.encode(QUESTIONS).table.vectors, table.StreamedVectors)
    assert_close(list(model.batches(QUESTIONS)), held, 0)
    for _ in range(2):
        model.featurizer.source.cache_word_vectors([["when", "when", "when"]])
    assert [message.partition(",")[0] for message in caplog.messages] == ["encoding 3 words"]


def test_each_shard_fine_tunes_on_its_own_chunks_with_the_whole_batchs_dropout(tmp_path):
    build(tmp_path)
    documents = clauses(8, 0)
    model = segbot.new(documents, encoder=tmp_path, encoder_layers=1, fine_tune=True, **SMALL)
    batches = epochs(model.encode(documents), model.config)
    whole, in_shards = (batches.batch(batches.plan(1)[0], shards) for shards in (1, 4))
    assert len(in_shards.tokens.pieces.mask) / 4 < len(whole.tokens.pieces.mask) / 2
    assert_close(*(segbot.loss(model.params, batch, jax.random.key(0)) for batch in (whole, in_shards)))


def test_truncate_dim_is_obeyed_and_settings_that_we_do_not_follow_are_refused(tmp_path):
    build(tmp_path)
    as_sentence_transformer(tmp_path, {"pooling_mode": "cls"}, later=["Dense", "Normalize"])
    save_file(
        {"linear.weight": np.eye(16, dtype="f"), "linear.bias": np.ones(16, "f")}, tmp_path / "2/model.safetensors"
    )
    whole = Encoder.load(str(tmp_path)).sentence_vectors(["pump"])

    def change(file, **settings):
        (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | settings))

    change("config_sentence_transformers.json", truncate_dim=5, model_type="SentenceTransformer")
    documents = [segbot.Document("", ["pump"], level="topic")]
    segbot.new(documents, encoder=tmp_path, neighbours=0, **SMALL).save(tmp_path / "model")
    assert_close(segbot.load(tmp_path / "model").encode(documents).table.vectors, whole[:, :5])
    for file, name in [("2/config.json", "use_residual"), ("sentence_bert_config.json", "processing_kwargs")]:
        change(file, **{name: True})
        with pytest.raises(segbot.InputError, match=f"{file} sets {name} to True"):
            Encoder.load(str(tmp_path))
        change(file, **{name: False})
