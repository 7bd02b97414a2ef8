"""The runs of a session whose provider records the device's work and replays it."""
