"""What a message is made of: names, a JSON payload and its fingerprint. No SQL in here."""
