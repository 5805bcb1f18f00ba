"""From sound to text, with a finished model."""
