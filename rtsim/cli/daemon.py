"""`rtsim daemon`: `rtsim run`, for a rig that nobody is watching."""

from rtsim.cli.run import make_command

app = make_command(
    "Run a rig as a service: wait for its devices, stay up after a fault, and keep systemd informed.", daemon=True
)
