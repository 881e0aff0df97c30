"""The default network with focal loss (Lin et al., 2017), and three features of its own."""

import re
from functools import partial

from torch.nn.functional import binary_cross_entropy_with_logits

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe, RunSettings

SWEEPING = re.compile(r"\b(all|always|every|never|only)\b", re.IGNORECASE)


def features(text):
    return len(SWEEPING.findall(text)), text.startswith("Why"), text.count("?") > 1


def focal_loss(logits, labels, gamma):
    """Rows that the model already gets right count for less."""
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** gamma * losses).mean()


FOCAL = Method("focal", StatsGru, features=features, loss=partial(focal_loss, gamma=2))
# Focal loss pulls the probabilities towards a half, so a rank says more than 0.36 would.
RECIPE = Recipe("focal", [FOCAL], RunSettings(threshold="auto:rank:0.93"))
