"""One file for each command. They only wire the other packages together."""
