import pytest

import amrnn_jax as amrnn
from amrnn_jax.metrics import baselines
from tests.samples import QUESTIONS, SAVED_AS, save


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize("name", QUESTIONS)
def test_every_format_as_people_save_it(tmp_path, name, variant):
    folder = save(tmp_path, name, SAVED_AS[variant](QUESTIONS[name]))
    (folder / "MC500.DEV.ANS").write_bytes(SAVED_AS[variant]("B\tB\tB\tB\n"))
    expected = amrnn.Question("", "A fox hid, then ran.", "Who hid?", ["an owl", "fox 1", "a hen", "no one"])
    questions = amrnn.read(folder)
    assert [(one.texts(), one.answers) for one in questions] == [(expected.texts(), (1,))] * (
        4 if "mc500" in name else 1
    )


HEAD = "story,question,A,B,answer\n"


def test_several_answers_and_none(tmp_path):
    (tmp_path / "a.csv").write_text(HEAD + 's,q,x,y,"A, B"\n"s\nt",q,x,y,\ns,q,x,y,y\n')
    assert [(one.id, one.answers) for one in amrnn.read(tmp_path)] == [
        ("a.csv:2", (0, 1)),
        ("a.csv:3", ()),
        ("a.csv:5", (1,)),
    ]
    with pytest.raises(amrnn.InputError, match=r"a\.csv:3: no answer is given"):
        amrnn.fit(amrnn.read(tmp_path))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", QUESTIONS["qa.jsonl"].replace('"answer": 1', '"answer": 4'), "a.jsonl:1: answer 4 is out of range"),
        ("a.jsonl", QUESTIONS["qa.jsonl"].replace('"answer": 1', '"answer": true'), "a.jsonl:1: answer True"),
        ("a.csv", HEAD + "s,q,x,y,C\n", "a.csv:2: answer 'C' is out of range"),
        ("a.csv", HEAD + "s,q,1,2,1\n", "a.csv:2: .*both the text of one choice and the position of another"),
        ("a.csv", HEAD + "s, and more,q,x,y,A\n", "a.csv:2: 6 cells under 5 headings"),
        ("a.csv", "story,question,choice1,choice2,answer\ns,q,x,y,1\n", "a.csv:2: .*from 0 or"),
        ("a.csv", "text,label\n", "a.csv:1: .*no header row"),
        ("a", "SENTENCE s\nQUESTION q\nOPTION x\n", "a:3: an OPTION must end in 0 or 1"),
        ("a.jsonl", QUESTIONS["qa.jsonl"].replace("A fox", "s" * 600_000), "a.jsonl:1: the story is longer"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_file_the_line_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(amrnn.InputError, match=message):
        amrnn.read(tmp_path / name)


def test_the_real_corpora(data):
    parts = [amrnn.read(data / "toefl-qa" / name) for name in ("train", "dev", "test")]
    assert [(len(part), len({one.story for one in part})) for part in parts] == [(717, 150), (124, 24), (122, 24)]
    assert sum(len(one.answers) > 1 for part in parts for one in part) == 133
    expected = {"chance": 0.283, "shortest_choice": 0.3525, "longest_choice": 0.2295}
    assert baselines(parts[2]) == pytest.approx(expected, abs=5e-4)
    for folder, count in (("mctest/MCTest", 2000), ("dream", 10197)):
        questions = amrnn.read(data / folder)
        assert len(questions) == count
        assert all(one.answers for one in questions)
