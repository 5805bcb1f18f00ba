"""Devices, processes, and the defaults that suit them."""

# Environment variables, so that a command's helper processes follow them too.
DEVICE_SETTING, EXACT_SETTING = "APGRPO_DEVICE", "APGRPO_EXACT"
