"""Fits side by side, in our own table and in other libraries'."""
