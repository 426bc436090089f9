"""Folders, lists, records and feature files to arrays."""
