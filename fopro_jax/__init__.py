"""FoPro and AFR in JAX."""
