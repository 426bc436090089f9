"""Convolution and pooling by routes that avoid XLA's slow paths on CPUs."""
