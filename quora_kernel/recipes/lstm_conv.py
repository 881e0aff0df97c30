"""1st place: ten LSTMs on one weighted embedding, their ranks averaged."""

from quora_kernel.models.lstm_conv import LstmConv
from quora_kernel.settings import Method, Recipe, RunSettings

LSTM_CONV = Recipe(
    "lstm-conv",
    (
        Method(
            "lstm-conv",
            LstmConv,
            batch_size=512,
            optimizer="nadam",
            learning_rate=3e-3,
            schedule="one-cycle",
            train_length=70,
            length_percentile=95,
            statistics="counts",
            files=("glove", "paragram"),
            file_weights=(0.7, 0.3),
            look_up=("exact", "number", "lower", "plain"),
            unknown="shared",
            fasttext_width=0,
            flags=False,
        ),
    ),
    RunSettings(models=10, averaging="rank", threshold="rank:0.927"),
)
