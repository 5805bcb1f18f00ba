"""Devices, processes, and the defaults that suit them."""
