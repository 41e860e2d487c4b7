"""Measurements that users can take on their own machines."""
