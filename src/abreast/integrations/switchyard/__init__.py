"""Start Switchyard, and read its statistics."""
