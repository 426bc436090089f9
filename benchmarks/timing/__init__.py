"""The rows of benchmarks/speed.py. A contender's module imports only its own framework."""
