"""FoPro as pure functions of arrays."""
