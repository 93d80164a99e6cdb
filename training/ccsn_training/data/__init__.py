"""From dataset rows to training batches."""
