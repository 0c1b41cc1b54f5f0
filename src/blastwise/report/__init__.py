"""Figures and HTML, shared by the reports, the web page and notebooks."""
