"""The tick, its pacing, real-time set-up and the output gate."""
