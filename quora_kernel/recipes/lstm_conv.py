"""After the 1st place (discussion 80568).

Ten LSTMs read one weighted sum of GloVe and Paragram. Their ranks are averaged, and the top 7.3%
are flagged.
"""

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
            least_length=70,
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
    RunSettings(models=10, averaging="rank", threshold="auto:rank:0.927"),
)
