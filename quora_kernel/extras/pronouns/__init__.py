"""Gendered Pronoun Resolution, after the 7th place."""
