"""Devices, processes, and the defaults that suit them."""

# An environment variable, so that a command's helper processes follow it too.
DEVICE_SETTING = "APGRPO_DEVICE"
