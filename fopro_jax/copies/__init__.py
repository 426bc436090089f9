"""The search for images that are the same picture, and what a run does about them."""
