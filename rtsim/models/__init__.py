"""Built-in models: the plant, sensors, actuators, forces, controllers and sources."""
