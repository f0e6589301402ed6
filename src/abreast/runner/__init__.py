"""A run from plan to seal: check the recipe, start services, play rounds, write the evidence."""
