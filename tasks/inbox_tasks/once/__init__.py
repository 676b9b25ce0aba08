"""`@tasks.once`: a Celery task that accepts its call as a message, and a handler that runs it."""
