"""What a row holds: its schema, its key, chats, media and splits."""
