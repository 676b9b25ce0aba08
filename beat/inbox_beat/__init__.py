"""Beat's schedule and its thin tasks: the safety net under the workers' own wake-ups."""
