"""Firing times that lower the vibration at the receptors, in the same firing order."""
