"""Fitting and validation, the site model and its file."""
