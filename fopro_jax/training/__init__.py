"""The loop, devices, checkpoints and the run folder."""
