"""Readers of robot descriptions: URDF, xacro, scene files and hardware files."""
