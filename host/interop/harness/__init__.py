"""Starts the hostler binary, and puts each outside client behind one interface."""
