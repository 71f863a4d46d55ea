"""Users' tables and files, brought to one form: a pandas frame."""
