"""System, its ports, state and events, and Diagram."""
