"""Tables, pickles, feature files and stored trees: reading and writing, nothing else."""
