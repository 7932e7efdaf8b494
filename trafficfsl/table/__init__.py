"""The flow table: its schema and settings, and how it is read and written."""
