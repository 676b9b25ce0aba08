"""Ways in: webhooks and brokers, each acknowledged only once its message is stored."""
