"""Speech models behind one interface: encode a clip once, sample a group, score tokens."""
