"""The scene graph, spatial algebra and dynamics algorithms."""
