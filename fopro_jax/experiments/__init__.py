"""Jobs that read files and run whole experiments."""
