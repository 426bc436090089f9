"""The `fopro` command: arguments and printing, nothing else."""
