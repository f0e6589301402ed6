"""Read the output of other tools as the evidence of a run."""
