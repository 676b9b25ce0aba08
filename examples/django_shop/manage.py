"""A Django project that bills each paid order once. See docs/django.md.

export DATABASE_URL=postgresql:///shop BROKER_URL=redis://localhost
python manage.py migrate
python manage.py test
python manage.py runserver
celery -A shop worker
celery -A shop beat
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line(sys.argv)
