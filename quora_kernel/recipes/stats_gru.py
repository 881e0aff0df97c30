"""2nd place, by takapt. Its settings are the defaults."""

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe

STATS_GRU = Recipe("stats-gru", (Method("stats-gru", StatsGru),))
