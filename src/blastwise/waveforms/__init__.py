"""Seismograph waveforms: signal processing, measured peaks, and superposition."""
