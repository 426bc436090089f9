"""The default recipe, as functions of arrays: one judges files, one fits a classifier."""
