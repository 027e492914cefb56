"""The supervisor process, the control socket and systemd."""
