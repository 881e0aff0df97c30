"""The baseline: the `stats-gru` recipe written the ordinary way, as public kernels write it.

    plain_kernel.py INPUT_DIR [--models 6] [--epochs 5] [--max-steps N] [--amp] [--out DIR]

Keras' tokenizer, every vector file parsed into a dict, gensim's fastText, `nn.GRU` (cuDNN on a GPU)
on batches padded to their longest question, one model after another. It leaves out spell
correction, which only makes it faster. Prints one JSON line of stage seconds, and F1 where
INPUT_DIR has solution.csv. It needs gensim, so run it under Kaggle's versions.
"""

import argparse
import json
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.preprocessing import StandardScaler
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.float16 if DEVICE == "cuda" else torch.bfloat16
report: dict[str, Any] = {}


@contextmanager
def stage(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    report[name] = round(report.get(name, 0) + time.perf_counter() - start, 2)


def pretrained(path: Path, words: list[str]) -> Any:
    with open(path, encoding="utf-8", errors="ignore") as lines:
        rows = (line.rstrip("\n").split(" ") for line in lines if len(line) > 100)
        index = {row[0]: np.asarray(row[1:], dtype="float32") for row in rows}
    zero = np.zeros(300, "float32")
    return np.stack([index.get(w, index.get(w.lower(), zero)) for w in words])


def prepare(folder: Path) -> tuple[Any, ...]:
    from gensim.models import FastText  # here, so that the network can be imported without these
    from keras_preprocessing.text import Tokenizer

    with stage("text"):
        train, test = (
            pd.read_csv(folder / f, dtype={"qid": str}, keep_default_na=False)
            for f in ("train.csv", "test.csv")
        )
        raw = pd.concat([train.question_text, test.question_text], ignore_index=True)
        spaced = raw.map(lambda s: " ".join(re.sub(r"([^A-Za-z0-9])", r" \1 ", s).split()))
        tokenizer = Tokenizer(filters="", lower=False)
        tokenizer.fit_on_texts(spaced)
        sequences = tokenizer.texts_to_sequences(spaced)
        words = list(tokenizer.word_index)
        ids = np.zeros((len(raw), 70), "int64")
        for row, sequence in zip(ids, sequences, strict=True):
            row[70 - len(sequence[-70:]) :] = sequence[-70:]
    with stage("features"):
        counts = [
            (len(s), len(set(s)), len(t), sum(map(str.isupper, t)))
            for s, t in zip(sequences, raw, strict=True)
        ]
        counter = CountVectorizer(analyzer="char", min_df=1e-4, dtype=np.float32)
        characters = counter.fit_transform(raw).toarray()
        features = np.hstack([np.array(counts, "float32"), characters])
        features = StandardScaler().fit_transform(features)
    with stage("vectors"):
        glove = pretrained(folder / "embeddings/glove.840B.300d/glove.840B.300d.txt", words)
        wiki = pretrained(folder / "embeddings/wiki-news-300d-1M/wiki-news-300d-1M.vec", words)
    with stage("fasttext"):
        fasttext = FastText([s.split() for s in spaced], vector_size=64, workers=os.cpu_count())
        own = fasttext.wv[words]
        del fasttext  # its buckets would count towards the peak memory
    flags = np.array(
        [(w.isupper(), w[0].isupper(), w[0].isupper() and w[1:].islower()) for w in words]
    )
    unknown = ~glove.any(1, keepdims=True) & ~wiki.any(1, keepdims=True)
    table = np.hstack([glove, wiki, own, flags, unknown], dtype="float32")
    table = np.vstack([np.zeros((1, 668), "float32"), table])
    return test.qid, train.target.to_numpy("float32"), ids, features, table


class Model(nn.Module):
    def __init__(self, table: torch.Tensor, feature_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(table)
        self.rnn = nn.GRU(668, 128, batch_first=True, bidirectional=True)
        self.features = nn.Sequential(
            nn.Linear(feature_count, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU()
        )
        self.dense = nn.Sequential(
            nn.BatchNorm1d(1040), nn.ReLU(), nn.Dropout(0.25), nn.Linear(1040, 64),
            nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1),
        )  # fmt: skip

    def forward(self, ids: torch.Tensor, features: torch.Tensor) -> Any:
        out = self.rnn(self.embedding(ids))[0]
        pooled = [out.max(1)[0], out.mean(1), out[:, 0], out[:, -1]]
        return self.dense(torch.cat([*pooled, self.features(features)], 1))[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--max-steps", type=int, help="stop each epoch, and prediction, after N batches: for rates"
    )
    parser.add_argument("--amp", action="store_true", help="mixed precision")
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()

    qids, labels, ids, features, table = prepare(args.folder)
    lengths = (ids > 0).sum(1).clip(1)
    ids, features, table, targets = (
        torch.from_numpy(a).to(DEVICE) for a in (ids, features, table, labels)
    )

    def logits(model: Model, rows: np.ndarray, cap: int) -> Any:
        width = min(lengths[rows].max(), cap)
        with torch.autocast(DEVICE, HALF, enabled=args.amp):
            return model(ids[rows, -width:], features[rows]).float()

    members = []
    trained = 0
    for seed in range(args.seed, args.seed + args.models):
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        model = Model(table, features.shape[1]).to(DEVICE)
        optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)
        scaler = torch.amp.GradScaler(enabled=args.amp and DEVICE == "cuda")
        with stage("train"):
            for _ in range(args.epochs):
                order = rng.permutation(len(labels))
                for start in range(0, len(order) - 1, 320)[: args.max_steps]:
                    rows = order[start : start + 320]
                    outputs = logits(model, rows, 55)
                    loss = nn.functional.binary_cross_entropy_with_logits(outputs, targets[rows])
                    optimizer.zero_grad()
                    scaler.scale(loss).backward()
                    scaler.step(optimizer)
                    scaler.update()
                    trained += len(rows)
                optimizer.param_groups[0]["lr"] *= 0.8
        with stage("predict"), torch.no_grad():
            model.eval()
            batches = np.array_split(np.arange(len(labels), len(ids)), math.ceil(len(qids) / 320))
            parts = [logits(model, rows, 70).sigmoid() for rows in batches[: args.max_steps]]
            members.append(torch.cat(parts).cpu().numpy())

    mean = np.mean(members, 0)
    report.update(
        device=DEVICE,
        vocabulary=len(table),
        train_rows_per_s=round(trained / report["train"]),
        predict_rows_per_s=round(np.size(members) / report["predict"]),
    )
    if not args.max_steps:
        args.out.mkdir(parents=True, exist_ok=True)
        submission = pd.DataFrame({"qid": qids, "prediction": (mean > 0.36).astype(int)})
        submission.to_csv(args.out / "submission.csv", index=False)
        np.save(args.out / "members.npy", members)
        if (args.folder / "solution.csv").exists():
            truth = pd.read_csv(args.folder / "solution.csv").target
            precision, recall, _ = precision_recall_curve(truth, mean)
            best = np.max(2 * precision * recall / (precision + recall + 1e-12))
            report.update(f1=round(f1_score(truth, mean > 0.36), 4), best_f1=round(float(best), 4))
    print(json.dumps(report))


if __name__ == "__main__":
    main()
