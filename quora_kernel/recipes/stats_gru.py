"""After the 2nd place, by takapt (discussion 81137): F1 0.70974 in 5-fold cross-validation.

A bidirectional GRU reads frozen word vectors. Its pooled states join some counts of the question's
text in a small head. Six seeds are averaged, and a question is flagged above 0.36.
"""

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe

STATS_GRU = Recipe("stats-gru", (Method("stats-gru", StatsGru),))
