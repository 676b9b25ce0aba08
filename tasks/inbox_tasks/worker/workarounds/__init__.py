"""Corrections to Celery's and kombu's behaviour under faults."""
