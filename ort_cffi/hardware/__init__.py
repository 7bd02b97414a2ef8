"""Devices, their memory, and NVIDIA's libraries."""
