"""HIL tests: the pytest plugin, waveform checks and campaigns."""
