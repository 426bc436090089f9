"""Frozen encoders over many images, and the cache of what they give."""
