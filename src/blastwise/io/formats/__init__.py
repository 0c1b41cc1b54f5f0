"""Decoders of text files, workbooks and sampled waveforms."""
