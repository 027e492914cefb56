"""Integrators, the event schedule and the Simulator."""
