"""Drive the official AgentX harness."""
