"""Images and class names to vectors."""
