"""A finished classifier: it predicts, answers unknown, changes its classes and exports itself."""
