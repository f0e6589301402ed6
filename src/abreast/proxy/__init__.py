"""Stand between a client and a server: pass bytes on as they arrive, and note their times."""
