"""Ready-made properties. Each is described once, for the commands, the gate and the Python API alike."""
