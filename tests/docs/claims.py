"""Lets a test claim blocks of the manual, so that the unclaimed ones can be found."""

import pytest

from tests.docs.pages import block

CLAIMED = set()


def claim(page, words):
    CLAIMED.add(found := block(page, words))
    return found


def covers(page, words):
    """The test gets that block as `block`."""
    return pytest.mark.parametrize("block", [claim(page, words)], ids=str)
