"""The gradient loop, and what it needs: the feed, devices, hosts and checkpoints."""
