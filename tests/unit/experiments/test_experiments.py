"""The experiments' commands, corpora and baselines."""

import http.server
import importlib
import io
import json
import random
import re
import tarfile
import threading
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np
import pytest

import amrnn_jax as amrnn
import segbot_jax as segbot
from experiments import harness
from experiments.corpora import choi, heading_levels, wikipedia
from experiments.corpora import sources as corpora
from experiments.corpora import topics as topic_corpora
from experiments.corpora.rst_dt import read_rst_dt
from experiments.papers import segbot as segbot_paper
from experiments.ready_models import topic_augmentation
from experiments.tables import amrnn_transfer, qa_controls, relations, serving, topic_baselines
from rnncore_jax import InputError
from segbot_jax.toy import clauses


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback stand-in for GitHub with one repository, whose files a test may change."""
    files, requests = {"data/1": b"one", "data/../../2": b"outside", "other/3": b"unused"}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if files else 404)
            self.end_headers()
            with tarfile.open(fileobj=self.wfile, mode="w|gz") as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(f"repo-abc/{name}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))

        def log_message(self, *_):
            pass

    (tmp_path / "1").write_bytes(b"one")
    source = corpora.Source("owner/repo", "abc", "data", r"\d", corpora.content_hash(tmp_path, r"\d"))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        monkeypatch.setattr(corpora, "HOST", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setitem(corpora.SOURCES, "tiny", source)
        monkeypatch.setenv("SEGBOT_AMRNN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files, requests
        running.shutdown()


def test_a_download_is_checked_cached_and_repaired(server, tmp_path):
    folder = corpora.corpus("tiny", None)
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == [folder / "1"]
    assert corpora.corpus("tiny", None) == folder
    assert server[1] == ["/owner/repo/tar.gz/abc"]
    (folder / "1").write_bytes(b"edited")
    assert (corpora.corpus("tiny", None) / "1").read_bytes() == b"one"


def test_a_bad_download_says_where_to_put_the_files(server):
    server[0]["data/1"] = b"changed"
    with pytest.raises(InputError, match="differ from the pinned ones"):
        corpora.corpus("tiny", None)
    server[0].clear()
    with pytest.raises(InputError, match=r"cannot download .* DIR/tiny, and pass --data-dir DIR"):
        corpora.corpus("tiny", None)


# No test needs these.
OPTIONAL = ("wikispeedia", "race", "qmsum", "nyu-crowd", "fairytaleqa", "openstax", "chunking")


def test_the_pinned_hashes_are_those_of_the_corpora(data):
    for name, source in corpora.SOURCES.items():
        if not name.startswith(OPTIONAL) or (data / name).is_dir():
            assert corpora.content_hash(data / name, source.used) == source.sha256, name


def test_only_prose_is_taken_from_an_article(tmp_path):
    prose = "   A zebra is striped,\n   and it runs."
    others = [
        "Zebra",
        "2007 Schools Wikipedia Selection. Related subjects: Mammals",
        "   Kingdom:   Animalia\n   Class:     Mammalia.",
        "   A herd\n   Enlarge",
        "     * one\n     * two.",
    ]
    (tmp_path / "a.txt").write_text(
        "\n\n".join([*others, prose, "Stripes", prose, prose, "   Retrieved from\n   a site.", prose])
    )
    paragraph = "A zebra is striped, and it runs."
    assert wikipedia.sections(tmp_path / "a.txt") == [[paragraph], [paragraph, paragraph]]


def test_wiki50_is_read_by_the_published_protocol(data):
    articles = topic_corpora.wiki50(data)
    assert (len(articles), sum(len(one.starts) for one in articles)) == (49, 176)
    assert segbot.score(articles, [[0]] * 49)["pk"] == pytest.approx(0.336, abs=5e-4)


def test_a_meeting_is_cut_where_a_span_of_a_topic_starts(tmp_path):
    turns = [{"speaker": "A", "content": "So {vocalsound} yes ."}] * 8
    topics = [{"relevant_text_span": [["1", "2"], ["6", "7"]]}, {"relevant_text_span": [["4", "6"]]}]
    (tmp_path / "qmsum" / "val").mkdir(parents=True)
    (tmp_path / "qmsum" / "val" / "a.json").write_text(json.dumps({"meeting_transcripts": turns, "topic_list": topics}))
    _, (meeting,), _ = topic_corpora.qmsum(tmp_path)
    assert (meeting.starts, meeting.units[0]) == ((0, 4, 6), "So yes .")


def test_an_experiment_computes_each_row_once(tmp_path, capsys):
    calls = []
    rows = {name: lambda place: calls.append(place.out.name) or {"score": len(calls)} for name in "ab"}
    for only in (["--only", "b"], []):
        harness.run(
            "x", "", rows, ["row", "n"], lambda row, result: [[row, result["score"]]], ["--out", str(tmp_path), *only]
        )
    assert calls == ["b", "a"]
    assert "| a   | 2 |" in capsys.readouterr().out
    assert {"device", "versions", "score"} <= set(json.loads((tmp_path / "a.json").read_text()))


TABLES = "amrnn_race amrnn_spoken amrnn_toefl amrnn_transfer ensembles false_positives ready_topics scaling"
TABLES += " ready_reader relations retrieval scidtb_choice segbot_edu segbot_topic serving"
FOLDERS = {f"tables.{name}": name for name in TABLES.split()}
FOLDERS |= {"papers.segbot": "segbot_paper", "ready_models.reader": "reader_model"}
FOLDERS |= {"papers.amrnn": "amrnn_paper", "ready_models.edu": "bundled_model", "ready_models.topics": "topics_model"}


@pytest.mark.parametrize("command", FOLDERS)
def test_a_commands_help_gives_its_own_name_and_its_folder(command, capsys, monkeypatch):
    main = importlib.import_module(f"experiments.{command}").main
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # The other tests keep their cache of programs.
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith(f"usage: python -m experiments.{command} ")
    assert f"(default: {Path('runs', FOLDERS[command])})" in printed


def test_an_experiment_refuses_a_bucket(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        harness.run("x", "", {}, [], None, ["--out", "gs://bucket/run"])
    assert "--out must be a local folder" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_transfer_needs_the_model_of_race(tmp_path, capsys):
    with pytest.raises(SystemExit):
        amrnn_transfer.main(["--out", str(tmp_path), "--only", "toefl"])
    assert "run that first" in capsys.readouterr().err


def test_only_the_split_by_passage_hides_the_test_sentences(data):
    documents = choi.read_choi(data / "choi")
    train, _, test = choi.split_by_document(documents)
    assert segbot.score(test, choi.lookup_table(train, test))["pk"] < 0.005
    train, dev, test = ({unit for one in part for unit in one.units} for part in choi.split_by_passage(documents))
    assert not test & (train | dev)


def test_the_baselines_for_topics():
    assert topic_baselines.best_split(np.eye(3)[[0, 0, 0, 1, 1, 2, 2, 2]], penalty=1.0) == [0, 3, 5]
    dev, test = (segbot.Document("", ["a", "b"] * 6, [0, cut], paragraphs=range(0, 12, 2)) for cut in (6, 4))
    assert topic_baselines.even_cuts(test) == [0, 6]
    assert topic_baselines.every_kth_paragraph([dev], [test]) == {"every 3 paragraphs": pytest.approx(4 / 9)}


def test_varied_documents_keep_their_boundaries():
    def article(names):
        return segbot.Document(
            "", [f"{name}, " * 19 + f"{name}." for name in names for _ in range(3)], [0, 3], level="topic"
        )

    articles, rng = [article(names) for names in ("AB", "CD", "EF")], random.Random(0)
    for _ in range(20):
        digest = topic_augmentation.glued(articles, rng)
        assert list(digest.starts) == [digest.units.index(unit) for unit in dict.fromkeys(digest.units)]
        thinner = topic_augmentation.thinned(articles[0], rng)
        assert list(thinner.starts) == [0, thinner.units.index(articles[0].units[3])]
        captions = topic_augmentation.as_captions(articles[0], rng)
        assert " ".join(captions.units).split() == ["a"] * 60 + ["b"] * 60
        words_before = " ".join(captions.units[: captions.starts[1]]).split()
        assert abs(len(words_before) - 60) <= len(captions.units[0].split()) / 2


def test_a_terse_copy_keeps_every_topics_first_sentence():
    units = [str(number) for number in range(60)]
    article = segbot.Document("", units, [0, 20, 50], level="topic", paragraphs=range(0, 60, 10))
    for seed in range(20):
        terse = topic_augmentation.abridged(article, random.Random(seed))
        assert [terse.units[start] for start in terse.starts] == ["0", "20", "50"]
        assert [unit for unit in terse.units if unit.endswith("0")] == [terse.units[at] for at in terse.paragraphs]
        assert all(int(unit) % 10 < 4 for unit in terse.units)


def test_turns_become_sentences_and_pages_a_chapter():
    meeting = segbot.Document("", ["Hello. We begin.", "", "Now the budget. It is small."], [0, 1], level="topic")
    sentences = topic_augmentation.as_sentences(meeting)
    assert sentences.units[sentences.starts[1] :] == ("Now the budget.", "It is small.")
    page = segbot.Document("", ["a", "b", "c"], [0, 2], level="topic", paragraphs=[0, 1, 2])
    chapter = topic_augmentation.joined([page, page])
    assert (chapter.starts, chapter.paragraphs) == ((0, 2, 3, 5), (0, 1, 2, 3, 4, 5))
    unbroken = topic_augmentation.by_paragraph(page)
    assert (unbroken.starts, unbroken.paragraphs) == ((0, 1, 2), None)


def test_a_textbook_is_cut_at_every_heading_or_at_the_main_ones(tmp_path):
    prose = "This has enough words.\n\n"
    page = f"{prose}### Main\n\n#### Minor\n\n{prose}{prose}#### Minor\n\n{prose}### Summary\n\n{prose}"
    (tmp_path / "openstax/biology/contents").mkdir(parents=True)
    (tmp_path / "openstax/biology/contents/m1.md").write_text(page)
    (every,), (main,) = (topic_corpora.textbook("biology", tmp_path, main_only) for main_only in (False, True))
    assert (every.starts, main.starts, every.paragraphs) == ((0, 1, 3), (0, 1), (0, 1, 2, 3))
    assert every.units == main.units == ("This has enough words.",) * 4


def test_the_layout_overrules_how_main_a_heading_looks():
    looks = {"first": 0.0, "doubtful": 0.4, "parent": 0.0, "child": 1.0, "sibling": 0.4, "last": 0.9}
    sections = [wikipedia.Section(name, ["Prose."] * (name != "parent"), name == "parent") for name in looks]
    article = segbot.Document("a", ["Prose."] * 5, range(5), level="topic")
    (joined,) = heading_levels.HeadingLevels({"a": sections}, looks).main_sections([article])
    assert joined.starts == (0, 1, 2, 4)


def test_qa_controls():
    questions = [amrnn.Question("", [" ".join(f"{c}{i}" for i in range(2000))], "a5 ?", ["a900", "a6"]) for c in "abc"]
    assert all(a.story != b.story for a, b in zip(questions, qa_controls.wrong_story(questions)))
    assert np.argmax(qa_controls.sliding_window(questions[0])) == 1


def test_a_replay_counts_each_compilation_once():
    double = jax.jit(lambda x: 2 * x)
    found = serving.replay([lambda size=size: double(np.ones(size)) for size in (1, 2, 1)])
    assert (found["compilations"], len(found["milliseconds"])) == (2, 3)


def rst_dt(folder):
    """Generated articles of five sentences, in the LDC's layout, beside its doubly annotated ones."""
    data = folder / "rst_discourse_treebank" / "data"
    parts = {"RSTtrees-WSJ-main-1.0/TRAINING": 12, "RSTtrees-WSJ-main-1.0/TEST": 3, "RSTtrees-WSJ-double-1.0": 1}
    words = set()
    for seed, (part, count) in enumerate(parts.items()):
        (data / part).mkdir(parents=True)
        sentences = clauses(5 * count, seed)
        words |= {word.lower() for one in sentences for word in one.units}
        for number in range(count):
            article = sentences[5 * number : 5 * number + 5]
            units = [" ".join(one.units[a:b]) for one in article for a, b in pairwise((*one.starts, None))]
            stem = data / part / f"wsj_{seed}{number:03}.out"
            stem.write_text("".join(f"{' '.join(one.units)}\n" for one in article))
            Path(f"{stem}.edus").write_text("".join(f"{unit}\n" for unit in units))
            leaves = (f"( Nucleus (leaf {i}) (rel2par List) (text _!{unit}_!) )" for i, unit in enumerate(units, 1))
            Path(f"{stem}.dis").write_text(f"( Root (span 1 {len(units)})\n" + "\n".join(leaves) + "\n)\n")
    rng = np.random.default_rng(0)
    (folder / "glove").write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=16)))}\n" for w in sorted(words)))


def test_rst_dt_is_read_in_its_own_split_and_sentences(tmp_path):
    rst_dt(tmp_path)
    train, dev, test = read_rst_dt(tmp_path)
    assert (len(train), len(dev), [one.id for one in test]) == (11, 1, ["wsj_1000", "wsj_1001", "wsj_1002"])
    assert {len(one.sentences) for one in train + dev + test} == {5}
    with pytest.raises(segbot.InputError, match="expected one folder TRAINING"):
        read_rst_dt(tmp_path / "nothing")


@pytest.mark.slow
def test_the_segbot_papers_command_on_a_corpus_in_the_ldcs_layout(tmp_path, capsys, monkeypatch):
    rst_dt(tmp_path)
    for name, value in {"layers": 2, "hidden": 16, "batch_size": 8}.items():
        monkeypatch.setitem(segbot_paper.ON_RST_DT, name, value)
    flags = [
        "--out",
        str(tmp_path / "out"),
        "--only",
        "rst-dt",
        "rst-dt-authors-code",
        "--glove",
        str(tmp_path / "glove"),
    ]
    with pytest.raises(SystemExit):
        segbot_paper.main(flags)
    assert "needs --rst-dt" in capsys.readouterr().err
    segbot_paper.main([*flags, "--rst-dt", str(tmp_path)])
    printed = capsys.readouterr().out
    for row in ("rst-dt", "rst-dt-authors-code"):
        scores = json.loads((tmp_path / "out" / f"{row}.json").read_text())["test"]
        assert scores["inner_f1"] > 0.7
        assert re.search(rf"\| {row} +\| inner F1, % \| {100 * scores['inner_f1']:.1f} +\| 92.2", printed)
    assert "- RST-DT: " in printed and "- Choi: " not in printed


def test_gums_relations_are_its_segments_labels(data):
    document = relations.read_labelled(data / "gum/dep/GUM_news_iodine.conllu")
    assert [relations.CLASSES[label] for label in document.labels[:4]] == [
        "organization",
        "context",
        "ROOT",
        "attribution",
    ]
