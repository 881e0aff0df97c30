import csv
import tomllib
import zipfile

import pytest

from quora_kernel.workbench.api import KernelError, init, load_recipe, read_questions
from tests.tasks.competitions import many_classes, several_labels, write_competition

TABLE = many_classes()
TABLE.loc[3, "body"] = '"Caf\xe9," he said; it\u2019s \xa35 for the soup'
TABLE.loc[5, "body"] = '"an open quote and a goal'


def found_in(data, folder, **settings):
    init(data, folder / "kernel.toml", settings=settings)
    return tomllib.loads((folder / "kernel.toml").read_text())


def zipped(path, text):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("train.tsv", text)


def with_overflow(path):
    rows = [[row.id, row.topic, *row.body.split(","), "", ""][:5] for row in TABLE.itertuples()]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "topic", "body", "", ""], *rows])


BARE_TSV = "".join("\t".join(row) + "\n" for row in [list(TABLE), *TABLE.to_numpy()])
FORMS = {
    "train.tsv.zip": lambda path: zipped(path, TABLE.to_csv(sep="\t", index=False)),
    "train.zip": lambda path: zipped(path, BARE_TSV),
    "train.tsv": lambda path: path.write_text(BARE_TSV, "utf-8"),
    "train": lambda path: TABLE[["topic", "body"]].to_csv(
        path, sep="\t", index=False, header=False
    ),
    "train.csv": lambda path: TABLE.to_csv(path, index=False, encoding="cp1252"),
    "train_utf16.txt": lambda path: TABLE.to_csv(path, index=False, encoding="utf-16", sep="\t"),
    "train_index.csv": lambda path: TABLE.to_csv(path, sep=";"),
    "train_spare.csv": with_overflow,
    "train.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "train.parquet": TABLE.to_parquet,
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, name):
    data = tmp_path / "data"
    data.mkdir()
    FORMS[name](data / name)
    assert found_in(data, tmp_path)["save"]
    questions = read_questions(data, load_recipe(config=tmp_path / "kernel.toml").run)
    assert questions.texts == TABLE.body.tolist()
    assert [questions.classes[label] for label in questions.labels] == TABLE.topic.tolist()


@pytest.mark.parametrize(
    ("table", "answers", "expected"),
    [
        (TABLE, {"topic": "art"}, {"metric": "accuracy", "label_column": "topic"}),
        (TABLE, {"art": 0.3, "food": 0.3, "sport": 0.4}, {"metric": "log-loss", "id_column": "id"}),
        (several_labels(), dict.fromkeys(["art", "food"], 0.5), {"label_column": ["art", "food"]}),
        (several_labels().iloc[:, :3], {"sport": 0}, {"metric": "f1", "text_column": "body"}),
        (several_labels().iloc[:, :3], {"sport": 0.5}, {"metric": "auc"}),
    ],
)
def test_it_finds_the_task(tmp_path, table, answers, expected):
    data = write_competition(tmp_path / "data", table, answers)
    (data / "sample_submission.csv").rename(data / "sampleSubmission.csv")
    (data / "test_labels.csv").write_bytes(b"\0 reading this would fail")
    assert found_in(data, tmp_path).items() >= expected.items()


def test_it_groups_by_a_column_whose_values_the_test_rows_do_not_share(tmp_path):
    table = TABLE.assign(source=TABLE.index // 4)
    data = write_competition(tmp_path / "data", table, {"topic": "art"})
    table[:60].drop(columns="topic").to_csv(data / "test.csv", index=False)
    assert found_in(data, tmp_path)["group_column"] == "source"


def test_what_is_ambiguous_names_the_choices_and_the_remedy(tmp_path):
    TABLE.assign(reply=TABLE.body[::-1].to_numpy()).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match=r"could be body or reply; .* --set text_column=body"):
        found_in(tmp_path / "a.csv", tmp_path)
    assert found_in(tmp_path / "a.csv", tmp_path, text_column="reply")["label_column"] == "topic"


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "kernel.toml").write_text("# mine")
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match="exists already"):
        found_in(tmp_path / "a.csv", tmp_path)
    assert (tmp_path / "kernel.toml").read_text() == "# mine"


def test_a_value_for_each_row_is_no_class(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match="240 different values in 240 rows"):
        found_in(tmp_path / "a.csv", tmp_path, label_column="id")


def test_it_chooses_vectors(tmp_path):
    russian = TABLE.assign(body=TABLE.body + " \u0441\u043b\u043e\u0432\u043e")
    data = write_competition(tmp_path / "data", russian, {"topic": "art"})
    assert "multilingual" in found_in(data, tmp_path / "first")["files"][0]
    (data / "words.vec").write_text("2 3\ngoal 1 2 3\nsoup 3 2 1\n")
    assert found_in(data, tmp_path / "second")["files"] == ["words.vec"]


def read_back(data, folder):
    found = found_in(data, folder)
    return found, read_questions(data, load_recipe(config=folder / "kernel.toml").run)


@pytest.mark.parametrize("has_header", [True, False])
def test_the_ids_are_found_by_their_values(tmp_path, has_header):
    data = write_competition(tmp_path / "data", TABLE, {"topic": "art"})
    table = TABLE.rename(columns={"id": "key"})
    table[60:].to_csv(data / "train.csv", index=False, header=has_header)
    table[:60].drop(columns="topic").to_csv(data / "test.csv", index=False, header=has_header)
    _, questions = read_back(data, tmp_path)
    assert questions.test_qids == TABLE.id[59::-1].tolist()
    assert questions.texts[180:] == TABLE.body[59::-1].tolist()


def test_only_the_test_table_has_ids_and_the_sample_is_parquet(tmp_path):
    TABLE[["body", "topic"]].to_csv(tmp_path / "train.csv", index=False)
    TABLE[["id", "body"]].to_csv(tmp_path / "test_no_labels.csv", index=False)
    assert read_back(tmp_path, tmp_path / "first")[1].test_qids == TABLE.id.tolist()
    TABLE[["id", "topic"]][::-1].to_parquet(tmp_path / "sample_submission.parquet")
    assert read_back(tmp_path, tmp_path / "second")[1].test_qids == TABLE.id[::-1].tolist()


@pytest.mark.parametrize(
    ("common", "rare", "column", "positive"),
    [("made", "human", "made", "made"), (1, -1, "y", 1), ("ham", "spam", "y", "spam")],
)
def test_the_positive_class(tmp_path, common, rare, column, positive):
    table = TABLE.assign(topic=[rare if one == "art" else common for one in TABLE.topic])
    data = write_competition(tmp_path / "data", table, {column: 0.5})
    assert found_in(data, tmp_path)["positive"] == positive


@pytest.mark.parametrize("names", [["01", "02", "10"], ["1_2", "3.1", "3.10"], [1, 2.5, 10]])
def test_labels_keep_their_spelling(tmp_path, names):
    table = TABLE.assign(topic=[str(names[row % 3]) for row in TABLE.index])
    table.loc[7, "body"] = "body"  # as its column is called
    table.to_csv(tmp_path / "a.csv", index=False)
    assert read_back(tmp_path / "a.csv", tmp_path)[1].classes == names


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([""] + ["a", "b", "c"] * 80, "line 2: the label is empty"),
        ([*range(30)] * 8, "not classes"),
    ],
)
def test_a_faulty_label_column_is_not_passed_over(tmp_path, labels, cause):
    labels = [one / 7 if isinstance(one, int) else one for one in labels[:240]]
    TABLE.assign(label=labels).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match=cause):
        found_in(tmp_path / "a.csv", tmp_path)


def test_tables_in_two_encodings_are_refused(tmp_path):
    TABLE.to_csv(tmp_path / "train.csv", index=False, encoding="cp1252")
    TABLE[["id", "body"]].to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(KernelError, match=r"test\.csv is utf-8; save them all as UTF-8"):
        found_in(tmp_path, tmp_path)


def test_lists_of_labels_do_not_pass_for_classes(tmp_path):
    TABLE.assign(topic=["a", "b", "c", "a b", "b c"] * 48).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match="lists of labels, such as 'a b'"):
        found_in(tmp_path / "a.csv", tmp_path)
    with pytest.raises(KernelError, match='set metric to "macro-f1"'):
        found_in(tmp_path / "a.csv", tmp_path, label_column="topic", metric="f1")
    assert found_in(tmp_path / "a.csv", tmp_path, label_column="topic")["metric"] == "accuracy"


def test_a_table_with_no_text_is_refused(tmp_path):
    TABLE.assign(id=TABLE.index, body="").to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(KernelError, match="no column of text"):
        found_in(tmp_path / "a.csv", tmp_path)
