"""A message once it is checked, in the form that the database takes."""

from inbox_core.content.entry import Content, fill
from inbox_core.content.names import MAX_ID_BYTES, checked
from inbox_core.content.volatile import field_paths
from inbox_core.errors import InvalidMessage
from inbox_core.inbox.message import Message


class Entry(Content):
    message_id: str
    source: str
    consumer: str
    last_id: int | None = None


def entry_for(message: Message) -> Entry:
    """Raises `InvalidMessage`, naming the field and the cause."""
    if not isinstance(message, Message):
        raise InvalidMessage(f"expected a Message, not {type(message).__name__}")
    entry = Entry(
        checked("id", message.id, MAX_ID_BYTES),
        checked("source", message.source),
        checked("consumer", message.consumer),
    )
    fill(entry, message, field_paths(message.volatile))
    return entry


def entry_or_error(message: Message) -> Entry | InvalidMessage:
    try:
        return entry_for(message)
    except InvalidMessage as error:
        return error
