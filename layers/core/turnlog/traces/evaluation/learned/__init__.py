"""Learned evaluators: features, the linear model, and its training."""
