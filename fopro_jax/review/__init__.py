"""Verdicts, corrections and the report."""
