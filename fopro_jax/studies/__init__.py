"""The demo, few-shot evaluation, and the papers' tables."""
