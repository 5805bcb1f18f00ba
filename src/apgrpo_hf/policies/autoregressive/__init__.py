"""What the families that write token by token share."""
