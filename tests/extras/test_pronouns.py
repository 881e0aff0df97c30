import linecache
import math
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel

from quora_kernel.extras import encoders, frozen_linear, pace, pretrained
from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns import heads, mentions, pipeline
from quora_kernel.extras.pronouns.blending import pronoun_log_loss, tune_blend
from quora_kernel.extras.pronouns.heads import SpanPairScorer
from quora_kernel.extras.pronouns.linguistics import candidate_features
from quora_kernel.extras.pronouns.mentions import MentionReader, align
from quora_kernel.extras.pronouns.names import renamed, versions_of
from quora_kernel.extras.pronouns.passages import read_gap, read_passages
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.extras.pronouns import COMPETITION
from quora_kernel.workbench.scoring import score
from tests.extras.inputs import HEADER, SMALL_PRONOUNS, gap_line, passage, write_gap
from tests.extras.whole_runs import LAYOUTS, run_as_on_kaggle, run_on_sample
from tests.support import record_in

RECIPE = load_recipe("pronouns", settings=SMALL_PRONOUNS)


@pytest.fixture(scope="module")
def gap(tmp_path_factory):
    return write_gap(tmp_path_factory.mktemp("gap"))


@pytest.fixture(scope="module")
def encoder(gap):
    return Encoder("tiny", "cpu", torch.float32, str(gap))


def test_every_occurrence_is_replaced_and_the_offsets_follow():
    original = passage(
        "Jo Lee met [b:Bo]. Boris saw [a:Jo Lee]'s dog, and Bo said [p:she] was Jo Lee."
    )
    expected = passage(
        "Elizabeth met [b:Mary]. Boris saw [a:Elizabeth]'s dog, "
        "and Mary said [p:she] was Elizabeth."
    )
    assert versions_of(original)[::2][:2] == [original, renamed(original, ("Elizabeth", "Mary"))]
    assert versions_of(original)[2] == expected
    _, first, second, *_ = versions_of(passage("[a:Al] hit [b:Ed]; [p:His] fault."))
    assert first.mentions() == ["His", "John", "Michael"]
    assert second.mentions() == ["His", "James", "Henry"]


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
    one = passage(
        "Then, [a:Jo Lee] sang with [b:Bo]'s band. Dr. Lee left. [p:She] was tired.",
        "http://x/Jo_Lee",
    )
    assert candidate_features(one, 1) == pytest.approx(
        [1, math.log(10), 2, 0, 1, 0, 0, 1, math.log(3), 1]
    )
    assert candidate_features(one, 2) == pytest.approx(
        [1, math.log(6), 2, 1, 0, 1, 1, 0, math.log(2), 0]
    )


def pieces(one, encoder, max_tokens):
    ids, spans = align(one, encoder.tokenizer, max_tokens)
    tokens = encoder.tokenizer.convert_ids_to_tokens(ids)
    assert len(tokens) <= max_tokens
    assert [tokens[start:end] for start, end in spans] == [["she"], ["ann", "##a"], ["beth"]]
    return tokens[1:-1]


def test_mentions_are_aligned_past_quotes_and_hashes(encoder):
    odd = passage('"## \xe9\U0001f600 "[a:Anna]" # [b:Beth]# [p:she]')
    assert len(pieces(odd, encoder, 256)) == 12


def test_an_over_long_text_loses_its_first_sentences_and_never_a_mention(encoder):
    opening = "He sings sings sings. " * 9
    late = passage(opening + "With [a:Anna] [b:Beth] [p:she] sings.")
    assert pieces(late, encoder, 16)[:6] == ["he", "sings", "sings", "sings", ".", "with"]
    spread = passage(f"[a:Anna] {opening} [b:Beth] {opening} [p:she]. {opening}")
    assert len(pieces(spread, encoder, 16)) == 14


def read_mentions(passages, encoder, **settings):
    reader = MentionReader(passages, encoder, RECIPE.changed(settings))
    with reader.loaded():
        assert pipeline.fill_rows(reader, reader.fill_from_cache(), len(passages), Clock())
    return reader.vectors_and_attention("cpu")


def test_batched_shallow_features_equal_the_whole_encoder_on_one_text(encoder):
    passages = [passage("with " * count + "[a:Anna] [b:Beth] [p:she]") for count in (5, 0, 30)]
    vectors, shares = read_mentions(passages, encoder, layers=[-2, 1])
    whole = BertModel.from_pretrained(encoder.place, attn_implementation="eager")
    for row, count in enumerate((5, 0, 30)):
        tokens = encoder.tokenizer(passages[row].text, return_tensors="pt")
        output = whole(**tokens, output_hidden_states=True, output_attentions=True)
        anna = slice(count + 1, count + 3)
        she = count + 4
        second, first = (output.hidden_states[layer][0, anna] for layer in (2, 1))
        expected = torch.stack([*second, torch.zeros(16), second.mean(0), first.mean(0)])
        torch.testing.assert_close(vectors[row, 1].float(), expected, atol=3e-3, rtol=0)
        ways = [
            (layer[0, :, she, anna].sum(1), layer[0, :, anna, she].mean(1))
            for layer in output.attentions[:2]
        ]
        torch.testing.assert_close(
            shares[row, 0].float(), torch.cat([*ways[0], *ways[1]]), atol=0, rtol=1e-3
        )


def test_attention_weighs_only_the_pieces_that_a_name_has(encoder):
    vectors, _ = read_mentions(
        [passage("[a:Ann Beth sings] [b:Beth] [p:she]")], encoder, layers=[2], attention=False
    )
    scorer = SpanPairScorer(vectors, torch.zeros(1, 2, 10))
    seen = []
    scorer.pair.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0][0].unflatten(1, (5, 16)))
    )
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
    line = gap_line("x", passage("[a:Ann] met [b:Beth]; [p:she] ran."), 0)
    (tmp_path / "gap.tsv").write_text(HEADER + line.replace("Beth\t8", "Beth\t7"))
    with pytest.raises(
        KernelError, match=r"gap.tsv, line 2: b-offset 7 points at ' Bet', not at 'Beth'$"
    ):
        read_passages([tmp_path / "gap.tsv"], labelled=True)


def test_test_rows_never_train_and_corrections_apply(gap, tmp_path):
    train, test = read_gap(str(gap))
    assert (len(train), len(test), {one.label for one in test}) == (150, 50, {-1})
    (tmp_path / "fixes.csv").write_text("ID,label\nrow-1,neither\nelsewhere,A\n")
    labels = [one.label for one in read_gap(str(gap), [str(tmp_path / "fixes.csv")])[0]]
    assert labels == [2 if one.id == "row-1" else one.label for one in train]


@pytest.fixture
def with_corrections(gap, tmp_path):
    """A copy of the input, with corrected files beside the originals. Each starts with NEITHER."""
    folder = shutil.copytree(gap, tmp_path / "input")
    for name in ("gap-train", "gap-development"):
        (folder / f"{name}2.tsv").write_text(
            (folder / f"{name}.tsv").read_text().replace("TRUE", "False", 1)
        )
    return folder


def test_whole_corrected_files_are_found_by_name_and_only_correct(gap, with_corrections):
    train, _ = read_gap(
        str(with_corrections), ["gap-train2.tsv", str(with_corrections / "gap-development2.tsv")]
    )
    assert [one.label for one in train] == [2, *(one.label for one in read_gap(str(gap))[0][1:])]


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        (
            [],
            r"'row-150' is both in \S*development.tsv, line 2 "
            r"and in \S*development2.tsv, line 2; .*`corrections`",
        ),
        (
            ["gap-development2.tsv", "gap-train2.tsv", "a.csv"],
            r"one label in \S*train2.tsv, line 2 and another in \S*a.csv",
        ),
        (
            ["gap-development2.tsv", "gap-train3.tsv"],
            r"names gap-train3.tsv, but there is no such file",
        ),
    ],
)
def test_a_fault_in_the_corrections_names_its_files(with_corrections, corrections, message):
    (with_corrections / "a.csv").write_text("ID,label\nrow-0,A\n")
    with pytest.raises(KernelError, match=message):
        read_gap(str(with_corrections), corrections)


def test_log_loss_rescales_rows():
    probabilities = np.array([[1, 0.5, 0.5], [0.1, 0.1, 0.8]])
    assert pronoun_log_loss(np.array([0, 2]), probabilities) == pytest.approx(-math.log(0.4) / 2)


def test_tuning_finds_the_informative_member_and_a_floor_for_its_sure_mistakes():
    labels = np.arange(600) % 3
    predictions = np.full((2, 2, 1, 600, 3), 1 / 3)
    predictions[1, 1, 0] = np.eye(3)[np.where(np.arange(600) < 12, (labels + 1) % 3, labels)]
    blend = tune_blend(labels, predictions)
    assert min(blend.encoders[1], blend.models[1]) > 0.9
    # 2% are wrong, over two classes.
    assert blend.apply(predictions).min() == pytest.approx(0.01, abs=0.002)


def test_it_learns_from_a_dry_runs_sample_and_loading_is_not_scaled(gap, tmp_path):
    sample, scores, record = run_on_sample(RECIPE, gap, tmp_path)
    assert (sample.train_rows, sample.test_rows) == (150, 50)
    assert list(scores) == ["log_loss", "feminine", "masculine"]
    assert scores["log_loss"] < 0.3
    projected = COMPETITION.project(record, 1200, 300, 60).projected
    measured = record["stage_seconds"]
    assert projected["encode"] == pytest.approx(10 * measured["encode"])
    assert projected["load"] == measured["load"]


def test_it_says_what_to_attach():
    needed = COMPETITION.attachments(RECIPE.changed({"corrections": "here/fixed.tsv"}))
    assert needed == {"dataset": ["GAP's gap-*.tsv and fixed.tsv"], "model": ["someone/tiny"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_runs_from_kaggles_folders_with_no_arguments_and_no_hub(
    gap, tmp_path, monkeypatch, layout
):
    files = {
        "competition": [gap / "test_stage_1.tsv"],
        "data set": gap.glob("gap-*"),
        "model": gap.glob("tiny/*"),
    }
    working = run_as_on_kaggle(RECIPE, layout, files, tmp_path, monkeypatch)
    assert (record_in(working)["train_rows"], record_in(working)["gave_up"]) == (150, [])
    assert score(working / "submission.csv", gap / "gap-development.tsv")["log_loss"] < 0.3


def test_the_cache_spares_the_encoder_until_the_model_or_the_method_changes(
    gap, tmp_path, monkeypatch
):
    folder = shutil.copytree(gap / "tiny", tmp_path / "tiny")
    encoded = []
    encode = MentionReader.encode
    monkeypatch.setattr(
        MentionReader, "encode", lambda self, rows: encoded.extend(rows) or encode(self, rows)
    )
    passages = [passage("with " * count + "[a:Anna] [b:Beth] [p:she]") for count in range(3)]

    def read(count, **settings):
        encoded.clear()
        encoder = Encoder(str(folder), "cpu", torch.float32)
        results = read_mentions(passages[:count], encoder, cache=str(tmp_path), **settings)
        return results, sorted(encoded)

    first, first_rows = read(2)
    second, second_rows = read(3)
    assert (first_rows, second_rows) == ([0, 1], [2])
    assert all(torch.equal(fresh, kept[:2]) for fresh, kept in zip(first, second, strict=True))
    assert read(3, epochs=1)[1] == []
    assert read(1, layers=[-3, -2])[1] == [0]
    assert read(1, attention=False)[1] == [0]
    BertModel(BertConfig.from_pretrained(folder)).save_pretrained(folder)
    assert read(1)[1] == [0]


@pytest.mark.parametrize(
    ("edited", "missing"),
    [(encoders, [0]), (pretrained, [0]), (frozen_linear, [0]), (mentions, [0]), (heads, [])],
)
def test_the_cache_goes_by_the_text_of_the_files_that_encode(
    encoder, tmp_path, monkeypatch, edited, missing
):
    passages = [passage("[a:Anna] [b:Beth] [p:she]")]
    read_mentions(passages, encoder, cache=str(tmp_path))
    file = edited.__file__
    lines = [*linecache.getlines(file), "EDITED = True\n"]
    monkeypatch.setitem(linecache.cache, file, (0, None, lines, file))
    reader = MentionReader(passages, encoder, RECIPE.changed({"cache": str(tmp_path)}))
    assert reader.fill_from_cache() == missing


def test_versions_and_features_are_made_once_for_all_encoders(gap, tmp_path, monkeypatch):
    calls = Counter()
    for function in (versions_of, candidate_features):
        monkeypatch.setattr(
            pipeline, function.__name__, lambda *given, f=function: calls.update([f]) or f(*given)
        )
    settings = {
        "input": str(gap),
        "output": str(tmp_path),
        "encoders": ["tiny", "tiny"],
        "epochs": 1,
    }
    record = pipeline.run_pronouns(RECIPE.changed(settings, {"attention": False}))
    assert calls == {versions_of: 200, candidate_features: 400}
    assert [len(record["blend"][part]) for part in ("encoders", "models", "versions")] == [2, 2, 5]


def test_when_time_runs_out_the_folds_so_far_are_submitted(gap, tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "CAUTION", 1e9)
    recipe = RECIPE.changed(
        {"input": str(gap), "output": str(tmp_path), "encoders": ["tiny", "tiny"]}
    )
    gave_up = pipeline.run_pronouns(recipe)["gave_up"]
    expected = ("goes without other names", "stopped after 1 of its folds", "not started")
    assert [part in message for part, message in zip(expected, gave_up, strict=True)] == [True] * 3
    assert score(tmp_path / "submission.csv", gap / "gap-development.tsv")["log_loss"] < 0.5


def test_endless_training_is_ended_by_the_budget(gap, tmp_path, monkeypatch):
    monkeypatch.setattr("quora_kernel.extras.pronouns.fitting.PATIENCE", math.inf)
    settings = {"input": str(gap), "output": str(tmp_path), "epochs": 10**9, "budget_seconds": 3}
    record = pipeline.run_pronouns(RECIPE.changed(settings))
    assert "stopped after 1 of its folds" in record["gave_up"][-1]
    assert (tmp_path / "submission.csv").exists()


def test_an_encoder_folder_with_files_missing(gap, tmp_path):
    shutil.copy(gap / "tiny/config.json", tmp_path)
    with pytest.raises(KernelError, match=r"vocabulary is missing|can't load the encoder"):
        Encoder(str(tmp_path), "cpu", torch.float32, str(gap))
    (tmp_path / "vocab.txt").write_text((gap / "tiny/vocab.txt").read_text() + "\nThe\nthe")
    cased = Encoder(str(tmp_path), "cpu", torch.float32)
    assert cased.tokenizer.tokenize("The the") == ["The", "the"]


def test_an_encoder_that_is_not_attached_names_those_that_are(gap, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        KernelError,
        match=r"\Acan't load the encoder a/b: no folder of the input .*attached \(.*tiny\).*\Z",
    ):
        Encoder("a/b", "cpu", torch.float32, str(gap))
