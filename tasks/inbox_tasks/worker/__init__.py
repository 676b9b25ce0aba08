"""What runs in a worker: the boot step, the drain task and the relay."""
