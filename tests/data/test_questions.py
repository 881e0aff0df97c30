import gzip
import zipfile

import pytest

from quora_kernel.data.vector_files import read_vectors
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import LONGEST_FIELD
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.tasks.questions import find_questions, read_labelled
from quora_kernel.workbench.catalogue import load_recipe

TEXTS = ['Is "a, b; c" fine?', "two\nlines", "NA", "", "caf\xe9 \U0001f600 \u4e2d\u6587", "null"]
LABELS = [0, 1, 0, 1, 0, 0]


def table(
    delimiter=",",
    header=("qid", "question_text", "target"),
    spell=str,
    arrange=lambda row, number: row,
):
    rows = [header] + [
        (f"q{number}", '"' + text.replace('"', '""') + '"', spell(label))
        for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    return "".join(delimiter.join(arrange(row, number)) + "\n" for number, row in enumerate(rows))


FORMS = {
    "clean": table(),
    "bom": "\ufeff" + table(),
    "crlf": table().replace("\n", "\r\n"),
    "cr-cr-lf": table().replace("\n", "\r\r\n"),
    "cr": table().replace("\n", "\r"),
    "semicolons": table(";"),
    "space-after-commas": table(", "),
    "exponent-labels": table(spell=lambda label: f"{label:.1E}"),
    "tabs": table("\t"),
    "header-case-and-spaces": table(header=(" QID", "Question Text ", '"Target"')),
    "saved-index": table(arrange=lambda row, number: (str(number or ""), *row)),
    "reordered": table(arrange=lambda row, number: row[::-1]),
    "extra-column": table(arrange=lambda row, number: (*row, "note")),
    "extra-column-with-a-comma": table(arrange=lambda row, number: ('"a, b"', *row)),
    "blank-rows": "\n" + table().replace("\nq2", "\n\n,,\n  \nq2") + "\n\n",
    "title": 'Quora "export, 2019\n\n' + table(),
    "excel": "\ufeffsep=;\r\n"
    + table(";", arrange=lambda row, number: (*row, "", "")).replace("\n", "\r\n")
    + ";;;;",
    "decimal-labels": table(spell=lambda label: f"{label}.0"),
    "decimal-comma-labels": table(";", spell=lambda label: f"{label},00"),
    "boolean-labels": table(spell=lambda label: str(bool(label))),
    "no-last-newline": table().rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form, tmp_path):
    (tmp_path / "train.csv").write_bytes(FORMS[form].encode())
    texts, labels, *_ = read_labelled(tmp_path / "train.csv", RunSettings())
    assert (texts, labels) == (TEXTS, LABELS)


def test_packed_files_and_qids_that_look_like_numbers(tmp_path):
    qids = ["00001234567890123e45", "007", "7", "1e5", "NA"]
    (tmp_path / "train.csv.gz").write_bytes(gzip.compress(table().encode()))
    with zipfile.ZipFile(tmp_path / "test.csv.zip", "w") as archive:
        archive.writestr(
            "test.csv", "qid,question_text\n" + "".join(f"{qid},???\n" for qid in qids)
        )
        archive.writestr("__MACOSX/._test.csv", "resource fork")
    questions = read_questions(tmp_path)
    assert (questions.test_qids, questions.texts) == (qids, TEXTS + ["???"] * 5)


HEADER = b"qid,question_text,target\n"
BROKEN = {
    "the file is empty": b"",
    "no rows": HEADER,
    "line 1: no column 'target'": b"qid,question_text\na,b\n",
    "line 1: two columns named 'target'": b"target,question_text,target\n0,b,1\n",
    "line 4: the label '2'": HEADER + b'a,"x\ny",0\nb,y,2\n',
    "line 3: the label '7'": (HEADER + b"a,x,0\nb,y,7\n").replace(b"\n", b"\r\r\n"),
    "line 2: the label ''": HEADER + b"a,x,\n",
    "line 2: the label '0.5'": HEADER + b"a,x,0.5\n",
    "line 2: the question runs on": HEADER + b'a,"Why,0\n' + b"0" * 20 + b',Is it 6",1\n',
    "every question is empty": HEADER + b"a,,0\nb, ,1\n",
    "every label is 0": HEADER + b"a,x,0\nb,y,0\n",
    "line 3: 4 fields": HEADER + b"a,x,0\nb,well, why,1\n",
    "line 3: 2 fields": HEADER + b"a,x,0\nb,cut sho",
    "line 2: unexpected end of data": HEADER + b'a,"open,0\nb,y,1\n',
    r'line 3: .* with "" for each .* b,"say \\"hi': HEADER + b'a,x,0\nb,"say \\"hi\\"",1\n',
    "line 3: not UTF-8": HEADER + b"a,x,0\nb,caf\xe9,1\n",
    "line 1: not UTF-8": HEADER.decode().encode("utf-16"),
    "line 2: a field is longer than the limit": HEADER
    + b"a,"
    + b"x" * (LONGEST_FIELD + 1)
    + b",0\n",
    "line 2: longer than the limit": HEADER + b"a," + b"x" * (20 * LONGEST_FIELD),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_gets_one_line_with_its_name_and_the_cause(cause, tmp_path):
    (tmp_path / "train.csv").write_bytes(BROKEN[cause])
    with pytest.raises(KernelError, match=f"^[^\n]*train.csv[^\n]*{cause}[^\n]*$"):
        read_labelled(tmp_path / "train.csv", RunSettings())


@pytest.mark.parametrize("name", ["train.csv.gz", "train.csv.zip"])
def test_a_corrupt_archive_is_refused(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(table().encode())[:-20])
    with pytest.raises(KernelError, match="corrupt or cut short"):
        read_labelled(tmp_path / name, RunSettings())


def test_spaces_that_align_the_columns_are_no_part_of_a_qid(tmp_path):
    (tmp_path / "train.csv").write_text(table(), "utf-8")
    (tmp_path / "test.csv").write_text("qid  , question_text\n007  , Why?\n")
    questions = read_questions(tmp_path)
    assert (questions.test_qids, questions.texts[-1]) == (["007"], "Why?")


def test_a_repeated_test_qid_is_refused(tmp_path):
    (tmp_path / "test.csv").write_text("qid,question_text\na,x\nb,y\na,z\n")
    with pytest.raises(KernelError, match=r"test.csv, line 4: the qid 'a' repeats line 2"):
        read_questions(tmp_path)


def test_a_test_file_of_empty_questions_is_refused(tmp_path):
    (tmp_path / "test.csv").write_text("qid,question_text\na,\nb, \n")
    with pytest.raises(KernelError, match=r"test.csv: every question is empty"):
        read_questions(str(tmp_path))


@pytest.mark.parametrize("below", ["", "glove.840B.300d", "embeddings", "embeddings/other"])
@pytest.mark.parametrize("packing", ["", ".gz"])
def test_vectors_are_found_wherever_they_were_unpacked(below, packing, tmp_path):
    (tmp_path / "data" / below).mkdir(parents=True)
    for name in ("train.csv", "test.csv"):
        (tmp_path / "data" / name).touch()
    content = gzip.compress(b"cat 1 2\n") if packing else b"cat 1 2\n"
    (tmp_path / "data" / below / f"glove.840B.300d.txt{packing}").write_bytes(content)
    folder = find_questions(load_recipe(settings={"input": str(tmp_path)}), needs_test=True)
    assert read_vectors(folder, "glove", {"cat"})[1].tolist() == [[1, 2]]


def test_more_than_two_labels_are_named_with_their_counts(tmp_path, capsys):
    labels = ["ham"] * 4 + ["spam", "Spam", "spam"] + ["unsure"] * 2 + ["spma"]
    rows = "".join(f"Why?,{label}\n" for label in labels)
    (tmp_path / "train.csv").write_text("question_text,target\n" + rows)
    questions = read_questions(tmp_path, RunSettings(positive="spam"))
    assert questions.labels.tolist() == [0] * 4 + [1] * 3 + [0] * 3
    assert "'ham' (4), 'spam' (3), 'unsure' (2), 'spma' (1)" in capsys.readouterr().out


def test_a_blank_line_in_a_table_of_one_column_is_a_row_unless_it_ends_the_file(tmp_path):
    (tmp_path / "train.csv").write_text("text,target\na,0\nb,1\n")
    (tmp_path / "test.csv").write_text("text\nfirst\n\n\nfourth\n\n")
    questions = read_questions(tmp_path, RunSettings(text_column="text"))
    assert questions.texts[2:] == ["first", "", "", "fourth"]
    assert questions.test_qids == ["0", "1", "2", "3"]
