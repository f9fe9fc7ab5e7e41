"""What answers a conversation for a submission, and how the best of its replies is picked."""
