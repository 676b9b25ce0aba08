"""Version 1 of the schema."""

from typing import Any, ClassVar

from django.db import migrations

from inbox_core.integrations.django.migrations._upgrade import Upgrade


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True
    operations: ClassVar[list[Any]] = [Upgrade()]
