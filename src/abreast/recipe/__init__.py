"""Parse, validate and digest a recipe."""
