"""Prompts and scripts that start by themselves."""
