"""The driver contract, and the links that carry a driver's bytes."""
