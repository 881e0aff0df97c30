"""From questions to token ids and statistics."""
