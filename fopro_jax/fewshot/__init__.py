"""Episodes and episode classifiers, as pure functions of arrays."""
