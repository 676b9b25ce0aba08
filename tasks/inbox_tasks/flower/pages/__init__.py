"""The request handlers, which the inbox and the outbox share."""
