"""Servers, toy models and pretend GPUs that the tests and the scripts both use."""
