"""Turn a conversation into the token ids that a model sees."""
