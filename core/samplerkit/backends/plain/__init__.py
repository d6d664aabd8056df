"""For any device: many rows at once in plain torch, without waiting for the device."""
