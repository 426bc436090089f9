"""Whole jobs: each reads its inputs, calls the layers below, and writes its result."""
