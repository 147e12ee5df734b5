"""The names that the commands import from here."""

from leakcheck.known.entries import Entry, fixtures_folder, read_entries, read_entry

__all__ = ["Entry", "fixtures_folder", "read_entries", "read_entry"]
