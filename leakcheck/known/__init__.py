"""The known leaks. Each is a fixture, and all that is known of it is read from that file."""
