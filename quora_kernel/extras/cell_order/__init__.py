"""Google AI4Code, after the 14th place on the public leaderboard: order a notebook's cells."""
