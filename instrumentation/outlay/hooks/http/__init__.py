"""The HTTP libraries, where every model call is caught."""
