"""What flows say in the clear: names in ClientHellos, DNS answers and HTTP requests."""
