"""Our pages and metrics in Flower."""
