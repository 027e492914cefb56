"""The release number, recorded in every log."""

__version__ = "0.1.0"
