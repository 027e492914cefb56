"""`python -m rtsim`."""

from rtsim.cli import main

main()
