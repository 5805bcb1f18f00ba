"""Cards, and pushes to the Hub."""
