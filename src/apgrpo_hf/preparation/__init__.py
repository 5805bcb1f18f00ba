"""From a corpus's records to a stored dataset."""
