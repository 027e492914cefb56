"""From a rig file to a diagram and its devices."""
