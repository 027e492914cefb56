"""Viewers: the terminal monitor, the browser view and plots."""
