import math
import random
import shutil

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizerFast

from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns import pipeline
from quora_kernel.extras.pronouns.blending import log_loss, tune_blend
from quora_kernel.extras.pronouns.heads import SpanPairScorer
from quora_kernel.extras.pronouns.linguistics import candidate_features
from quora_kernel.extras.pronouns.mentions import align, mention_vectors
from quora_kernel.extras.pronouns.names import renamed, versions_of
from quora_kernel.extras.pronouns.passages import Passage, corrected, read_gap, read_passages
from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.dry_run import dry_run
from quora_kernel.workbench.kernel_files import build
from quora_kernel.workbench.scoring import score

HEADER = "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\tURL\n"
NAMES = ["Ann", "Beth", "Cleo", "Dora"]


def passage(marked, url=""):
    """From a text in which [p:...], [a:...] and [b:...] mark the mentions."""
    text, spans = "", {}
    for piece in marked.replace("]", "[").split("["):
        if piece[1:2] == ":":
            spans[piece[0]], piece = (len(text), len(text) + len(piece) - 2), piece[2:]
        text += piece
    return Passage("id", text, tuple(spans[key] for key in "pab"), url)


def gap_line(key, one, label):
    (pronoun, a, b), starts = one.mentions(), [start for start, _ in one.spans]
    cells = [key, one.text, pronoun, starts[0], a, starts[1], label == 0, b, starts[2], label == 1, "http://x/y"]
    return "\t".join(str(cell).upper() if isinstance(cell, bool) else str(cell) for cell in cells) + "\n"


@pytest.fixture(scope="module")
def gap(tmp_path_factory):
    """Synthetic rows in which the pronoun is whoever sings, beside a tiny encoder with random weights."""
    folder, rng = tmp_path_factory.mktemp("gap"), random.Random(0)
    lines = []
    for number in range(200):
        (a, b), label = rng.sample(NAMES, 2), rng.randrange(2)
        marked = (
            f"[a:{a}] sings with [b:{b}] . [p:She] is good"
            if label == 0
            else f"with [a:{a}] , [b:{b}] sings . [p:He] is good"
        )
        lines.append(gap_line(f"row-{number}", passage(marked), label))
    (folder / "gap-train.tsv").write_text(HEADER + "".join(lines[:150]))
    for name in ("gap-development.tsv", "test_stage_1.tsv"):
        (folder / name).write_text(HEADER + "".join(lines[150:]))
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "she",
        "he",
        "sings",
        "with",
        "ann",
        "##a",
        "beth",
        ".",
        "#",
        '"',
    ]
    (folder / "tiny").mkdir()
    (folder / "tiny/vocab.txt").write_text("\n".join(words))
    BertTokenizerFast.from_pretrained(folder / "tiny").save_pretrained(folder / "tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder / "tiny")
    return folder


@pytest.fixture(scope="module")
def encoder(gap):
    return Encoder(str(gap / "tiny"), "cpu", torch.float32)


RECIPE = load_recipe(
    "pronouns",
    settings={
        "encoders": ["someone/tiny"],
        "layers": [-2, -3],
        "outer_folds": 2,
        "inner_folds": 2,
        "batch_size": 8,
        "epochs": 8,
    },
)


def test_every_occurrence_is_replaced_and_the_offsets_follow():
    original = passage("Jo Lee met [b:Bo]. Boris saw [a:Jo Lee]'s dog, and Bo said [p:she] was Jo Lee.")
    expected = passage("Elizabeth met [b:Mary]. Boris saw [a:Elizabeth]'s dog, and Mary said [p:she] was Elizabeth.")
    assert versions_of(original)[::2][:2] == [original, renamed(original, ("Elizabeth", "Mary"))]
    assert versions_of(original)[2] == expected
    assert [one.mentions() for one in versions_of(passage("[a:Al] hit [b:Ed]; [p:His] fault."))[1:3]] == [
        ["His", "John", "Michael"],
        ["His", "James", "Henry"],
    ]


@pytest.mark.parametrize(
    ("marked", "a"),
    [
        ("Alice saw [a:Jo] and [b:Bo]; [p:she] ran.", "Jo"),
        ("[a:Jo Lee] saw [b:Bo]; Lee said [p:she] ran.", "Jo Lee"),
        ("[a:Jo van Dyk] saw [b:Bo]; [p:she] ran.", "Jo van Dyk"),
    ],
    ids=["placeholder in the text", "part stands alone", "three words"],
)
def test_the_three_cases_with_no_replacement(marked, a):
    assert renamed(passage(marked), ("Alice", "Kate")).mentions() == ["she", a, "Kate"]


def test_a_name_within_the_other_is_left_alone():
    original = passage("[a:Jo] saw [b:Jo Lee]; [p:she] ran.")
    assert renamed(original, ("Alice", "Kate")) == original


def test_linguistic_features():
    one = passage("Then, [a:Jo Lee] sang with [b:Bo]'s band. Dr. Lee left. [p:She] was tired.", "http://x/Jo_Lee")
    assert candidate_features(one, 1) == pytest.approx([1, math.log(10), 2, 0, 1, 0, 0, 1, math.log(3), 1])
    assert candidate_features(one, 2) == pytest.approx([1, math.log(6), 2, 1, 0, 1, 1, 0, math.log(2), 0])


def pieces(one, encoder, max_tokens):
    ids, spans = align(one, encoder.tokenizer, max_tokens)
    tokens = encoder.tokenizer.convert_ids_to_tokens(ids)
    assert len(tokens) <= max_tokens
    assert [tokens[start:end] for start, end in spans] == [["she"], ["ann", "##a"], ["beth"]]
    return tokens[1:-1]


def test_mentions_are_aligned_past_quotes_and_hashes(encoder):
    assert len(pieces(passage('"## \xe9\U0001f600 "[a:Anna]" # [b:Beth]# [p:she]'), encoder, 256)) == 12


def test_an_over_long_text_loses_its_first_sentences_and_never_a_mention(encoder):
    opening = "He sings sings sings. " * 9
    assert pieces(passage(opening + "With [a:Anna] [b:Beth] [p:she] sings."), encoder, 16)[:6] == [
        "he", "sings", "sings", "sings", ".", "with",
    ]  # fmt: skip
    assert len(pieces(passage(f"[a:Anna] {opening} [b:Beth] {opening} [p:she]. {opening}"), encoder, 16)) == 14


def test_batched_shallow_features_equal_the_whole_encoder_on_one_text(encoder):
    passages = [passage("with " * count + "[a:Anna] [b:Beth] [p:she]") for count in (5, 0, 30)]
    with encoder.loaded(2):
        vectors = mention_vectors(passages, encoder, [-2, 1], 256, lambda: None)
    whole = BertModel.from_pretrained(encoder.place)
    for one, ours, count in zip(passages, vectors, (5, 0, 30), strict=True):
        hidden = whole(**encoder.tokenizer(one.text, return_tensors="pt"), output_hidden_states=True).hidden_states
        second, first = (hidden[layer][0, count + 1 : count + 3] for layer in (2, 1))
        expected = torch.stack([*second, torch.zeros(16), second.mean(0), first.mean(0)])
        torch.testing.assert_close(ours[1].float(), expected, atol=3e-3, rtol=0)


def test_attention_weighs_only_the_pieces_that_a_name_has(encoder):
    with encoder.loaded(2):
        vectors = mention_vectors([passage("[a:Ann Beth sings] [b:Beth] [p:she]")], encoder, [2], 256, lambda: None)
    scorer, seen = SpanPairScorer(vectors, torch.zeros(1, 2, 10)), []
    scorer.pair.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].unflatten(1, (5, 16))))
    scorer(vectors, torch.zeros(1, 2, 10))
    scorer.attention.data = 100 * vectors[0, 1, 2].float()
    scorer(vectors, torch.zeros(1, 2, 10))
    even, sharp = (pairs[:, 3] for pairs in seen)
    torch.testing.assert_close(even, vectors[0, 1:, 3].float(), atol=3e-3, rtol=0)
    torch.testing.assert_close(sharp, torch.stack([vectors[0, 1, 2], vectors[0, 2, 0]]).float())


def test_quotes_are_the_texts_own_unless_a_spreadsheet_added_them(tmp_path):
    one = passage('"[a:Ann]" met "[b:Beth]", [p:she] said "hi"')
    raw = gap_line("raw", one, 2)
    saved = raw.replace("raw", "saved").replace(one.text, '"' + one.text.replace('"', '""') + '"')
    (tmp_path / "gap.tsv").write_text(HEADER.replace("-", " ") + raw + saved)
    read = read_passages([tmp_path / "gap.tsv"], labelled=True)
    assert [(row.text, row.spans, row.label) for row in read] == [(one.text, one.spans, 2)] * 2


def test_an_offset_that_misses_its_mention_gets_one_line(tmp_path):
    line = gap_line("x", passage("[a:Ann] met [b:Beth]; [p:she] ran."), 0).replace("Beth\t8", "Beth\t7")
    (tmp_path / "gap.tsv").write_text(HEADER + line)
    with pytest.raises(KernelError, match=r"gap.tsv, line 2: b-offset 7 points at ' Bet', not at 'Beth'$"):
        read_passages([tmp_path / "gap.tsv"], labelled=True)


def test_test_rows_never_train_and_corrections_apply(gap, tmp_path):
    train, test = read_gap(str(gap))
    assert (len(train), len(test), {one.label for one in test}) == (150, 50, {-1})
    (tmp_path / "fixes.csv").write_text("ID,label\nrow-1,neither\nelsewhere,A\n")
    labels = [one.label for one in corrected(train, tmp_path / "fixes.csv")]
    assert labels == [2 if one.id == "row-1" else one.label for one in train]


def test_log_loss_rescales_rows():
    assert log_loss(np.array([0, 2]), np.array([[1, 0.5, 0.5], [0.1, 0.1, 0.8]])) == pytest.approx(-math.log(0.4) / 2)


def test_tuning_finds_the_informative_member_and_a_floor_for_its_sure_mistakes():
    labels = np.arange(600) % 3
    predictions = np.full((2, 2, 1, 600, 3), 1 / 3)
    predictions[1, 1, 0] = np.eye(3)[np.where(np.arange(600) < 12, (labels + 1) % 3, labels)]
    blend = tune_blend(labels, predictions)
    assert min(blend.encoders[1], blend.models[1]) > 0.9
    assert blend.apply(predictions).min() == pytest.approx(0.01, abs=0.002)  # 2% are wrong, over two classes


def test_the_generated_kernel_learns_in_a_dry_run(gap, tmp_path):
    kernel = build(RECIPE, tmp_path)
    assert "class Scan" not in kernel.read_text()
    result = dry_run(kernel, gap)
    assert result.scores["log_loss"] < 0.3
    assert result.scores.keys() == {"log_loss", "feminine", "masculine"}
    assert "Projected to 150 training and 50 test rows" in str(result)


def test_when_time_runs_out_the_folds_so_far_are_submitted(gap, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "CAUTION", 1e9)
    recipe = RECIPE.changed({"input": str(gap), "output": str(tmp_path), "encoders": ["tiny", "tiny"]})
    gave_up = pipeline.run_pronouns(recipe)["gave_up"]
    expected = ("goes without other names", "stopped after 1 of its folds", "not started")
    assert [part in message for part, message in zip(expected, gave_up, strict=True)] == [True] * 3
    assert score(tmp_path / "submission.csv", gap / "gap-development.tsv")["log_loss"] < 0.5


def test_endless_training_keeps_to_the_budget(gap, tmp_path, monkeypatch):
    monkeypatch.setattr("quora_kernel.extras.pronouns.fitting.PATIENCE", math.inf)
    settings = {"input": str(gap), "output": str(tmp_path), "epochs": 10**9, "budget_seconds": 8}
    assert pipeline.run_pronouns(RECIPE.changed(settings))["seconds"] < 8
    assert (tmp_path / "submission.csv").exists()


def test_an_encoder_folder_with_files_missing(gap, tmp_path):
    shutil.copy(gap / "tiny/config.json", tmp_path)
    with pytest.raises(KernelError, match=r"vocabulary is missing|can't load the encoder"):
        Encoder(str(tmp_path), "cpu", torch.float32)
    (tmp_path / "vocab.txt").write_text((gap / "tiny/vocab.txt").read_text() + "\nThe\nthe")
    assert Encoder(str(tmp_path), "cpu", torch.float32).tokenizer.tokenize("The the") == ["The", "the"]
