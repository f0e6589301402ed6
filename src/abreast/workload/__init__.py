"""What a run sends: `traces/` and `tasks/` become planned requests. No sockets and no clocks."""
