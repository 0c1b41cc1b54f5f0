"""Empirical laws, site effects, ELM, SVR, Gaussian process and a linear baseline."""
