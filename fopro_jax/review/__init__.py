"""Verdicts, duplicates, corrections and the report."""
