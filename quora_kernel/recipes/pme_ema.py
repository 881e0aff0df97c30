"""After the 10th place, by tks (github.com/tks0123456789/kaggle-Quora).

It scored F1 0.70964 on the private leaderboard. Each of six GRUs reads another pair of the four
vector files, and predicts with a moving average of its weights.
"""

from quora_kernel.models.pme_gru import PmeGru
from quora_kernel.settings import VECTOR_FILES, Method, Recipe, RunSettings

PME_EMA = Recipe(
    "pme-ema",
    (
        Method(
            "pme-ema",
            PmeGru,
            epochs=8,
            batch_size=512,
            decay=1.0,
            weight_averaging=0.9,
            least_length=50,
            vocabulary_limit=130_000,
            statistics="none",
            files=tuple(VECTOR_FILES),
            files_per_model=2,
            look_up=("exact", "lower"),
            unknown="noise",
            fasttext_width=0,
            flags=False,
        ),
    ),
    RunSettings(threshold="auto:0.37"),
)
