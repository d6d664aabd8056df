"""From what clients, presets and operators write to checked values under our names."""
