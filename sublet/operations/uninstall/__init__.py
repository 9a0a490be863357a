"""Removing Sublet. `plan` decides what goes; `uninstaller` carries that out."""
