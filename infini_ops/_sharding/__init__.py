"""The operators on DTensors."""
