"""The one logger that every part writes to."""

import logging

logger = logging.getLogger("celery_inbox")
