"""Gateway checks: a scripted, recording upstream, and what a faithful gateway does before it."""
