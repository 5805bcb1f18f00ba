"""From written text to the units that a CTC model hears."""
