"""Check that a gateway passes requests and replies on faithfully."""
