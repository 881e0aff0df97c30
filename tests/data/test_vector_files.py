import gzip
import unicodedata
import zipfile
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quora_kernel.data import vector_files
from quora_kernel.data.vector_files import LONGEST_VECTOR_LINE, read_vectors, read_width
from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import VECTOR_FILES


def put(folder, name, content, zipped=False):
    if zipped:
        with zipfile.ZipFile(folder / "embeddings.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(VECTOR_FILES[name], content)
    else:
        path = folder / "embeddings" / VECTOR_FILES[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder


def read(folder, name="glove", wanted=("cat", "at", "null", '"', "7", ".", "800")):
    keys, values = read_vectors(folder, name, set(wanted))
    return {key: values[keys.index(key)].tolist() for key in keys}


QUIRKS = [
    b"cat 1 2 3",
    ".\u00a0.\u00a0. 9 9 9".encode(),
    b"at name@domain.com 9 9 9",
    b"at 4 5e-1 -6",
    b"caf\xe9 9 9 9",
    b"cat 9 9 9",
    "\u0085 9 9 9".encode(),
    b'" 0 0 1',
    b"null 0 1 0",
    b"Cat 7 8 9",
    b"7 1 1 1",
    b". . . 9 9 9",
    b"800 555 0100 9 9 9",
    b"cat 10 9 9 9",
]
EXPECTED = {
    "cat": [1, 2, 3],
    "at": [4, 0.5, -6],
    '"': [0, 0, 1],
    "null": [0, 1, 0],
    "Cat": [7, 8, 9],
    "7": [1, 1, 1],
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("header", [[], [b"14 3"]])
@pytest.mark.parametrize("ending", [b"\n", b" \n", b"\r\n", b" \r\n", b"\r\r\n", b"\n\n"])
def test_the_quirks_of_the_real_files(zipped, header, ending, tmp_path):
    put(tmp_path, "glove", b"\xef\xbb\xbf" + ending.join(header + QUIRKS), zipped)
    assert read(tmp_path) == EXPECTED
    assert read_width(tmp_path, "glove") == 3


def test_a_first_key_that_is_a_number_or_has_spaces(tmp_path):
    assert read(put(tmp_path, "glove", b"7 1 1 1\ncat 1 2 3\n")) == {
        "7": [1, 1, 1],
        "cat": [1, 2, 3],
    }
    assert read(put(tmp_path, "glove", b". . . 9 9 9\ncat 1 2 3\n")) == {"cat": [1, 2, 3]}
    assert read(put(tmp_path, "glove", b"cat 10 9 9 9\ncat 1 2 3\ndog 1 2 3\n")) == {
        "cat": [1, 2, 3]
    }


KEYS = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cf"], exclude_characters=" "),
    min_size=1,
    max_size=6,
).map(partial(unicodedata.normalize, "NFC"))


@given(
    st.lists(KEYS, min_size=1, max_size=20, unique=True),
    st.integers(2, 9),
    st.sampled_from([b"", b"\n", None]),
)
def test_what_is_written_is_read_whatever_the_blocks(tmp_path_factory, keys, width, binary_ending):
    values = np.random.default_rng(width).normal(size=(len(keys), width)).astype("<f4")
    if binary_ending is None:
        name, bodies = "wiki-news", [" ".join(map(str, row)).encode() + b"\n" for row in values]
    else:
        name, bodies = "google-news", [row.tobytes() + binary_ending for row in values]
    rows = b"".join(key.encode() + b" " + body for key, body in zip(keys, bodies, strict=True))
    folder = put(tmp_path_factory.getbasetemp(), name, b"%d %d\n" % values.shape + rows)
    wanted = {key.lower() for key in keys[::2]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector_files, "READ_BUFFER", 7)
        patch.setattr(vector_files, "PARSE_ROWS", 2)
        found = read(folder, name, wanted)
    expected = zip(keys, values.astype(np.float16).tolist(), strict=True)
    assert found == {key: row for key, row in expected if key.lower() in wanted}


ROW = np.ones(3, "<f4").tobytes()
BROKEN = {
    "line 2: expected a word and 3 numbers, spaces between, not 2": (
        "glove",
        b"dog 1 2 3\nbird 1 2",
    ),
    "most lines: expected a word and 2 numbers": ("wiki-news", b"2 2\ndog 1 2 3\ncat 1 2 3\n"),
    "line 2: expected a word and 4 numbers": ("wiki-news", b"2 4\ndog 1 2 3\ncat 1 2 3\n"),
    r"line 1: expected .* spaces between.* starts with 'cat\\t1": (
        "glove",
        b"cat\t1 2 3\ndog\t1 2 3\n",
    ),
    r"line 2: expected .* spaces between.* starts with .*cat\\t1": (
        "wiki-news",
        b"2 3\ncat\t1 2 3\ndog\t1 2 3\n",
    ),
    r"line 1: expected word2vec's header.* starts with '\\x1f\\x8b": (
        "google-news",
        gzip.compress(b"1 3\ncat " + ROW, mtime=0),
    ),
    r"row 2: expected .* 3 binary numbers.* starts with '2 3\\ncat 0.1": (
        "google-news",
        b"2 3\ncat 0.1 2 3\ndog 1 2 3\n",
    ),
    "row 2: cut short": ("wiki-news", b"2 3\ncat 1 2 3\n"),
    "line 2: holds something that is not a number": ("glove", b"dog 1 2 3\ncat 1 x 3\n"),
    "key 'cat': a value is huge or not a number": ("glove", b"dog 1 2 3\ncat 1 nan 3\n"),
    "line 2: longer than the limit": ("glove", b"dog 1 2 3\n" + b"x" * (3 * LONGEST_VECTOR_LINE)),
    "line 1: longer than the limit": ("glove", b"x" * (3 * LONGEST_VECTOR_LINE)),
    r"line 1: expected .* then LF or CRLF; the file starts with .dog 1 2 3\\r": (
        "glove",
        b"dog 1 2 3\rcat 1 2 3\r",
    ),
    "line 1: expected a header": ("glove", b""),
    "row 3: expected 3 rows.* but it ends here": (
        "google-news",
        b"3 3\ncat " + ROW + b"dog " + ROW + b"at " + ROW[:5],
    ),
    "row 1: .* more follows": ("google-news", b"1 2\ncat " + ROW),
    "line 1: expected word2vec's header": ("google-news", b"cat 1 2 3\n"),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_refused_with_its_name_and_the_place(cause, tmp_path):
    name, content = BROKEN[cause]
    with pytest.raises(KernelError, match=f"{VECTOR_FILES[name]}, {cause}"):
        read(put(tmp_path, name, content), name)


def test_a_missing_member_and_a_corrupt_zip(tmp_path):
    archive = put(tmp_path, "glove", b"\n".join(QUIRKS * 50), zipped=True) / "embeddings.zip"
    with pytest.raises(KernelError, match=r"embeddings.zip/wiki-news.*missing"):
        read(tmp_path, "wiki-news")
    whole = archive.read_bytes()
    for damaged in (whole[:100], whole[:90] + b"\xff" * 9 + whole[99:]):
        archive.write_bytes(damaged)
        with pytest.raises(KernelError, match=r"embeddings.zip"):
            read(tmp_path)
