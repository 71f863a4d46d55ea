"""The functions and objects that users call."""
