"""The way in through Celery: the accept tasks, and the intake that reads them in batches."""
