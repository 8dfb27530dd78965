"""The caller's columns, checked and aligned by position."""
