"""One module a recipe: `stats_gru.py` defines `STATS_GRU`, which `--recipe stats-gru` builds."""
