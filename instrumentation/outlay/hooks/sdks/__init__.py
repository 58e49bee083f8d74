"""The providers' SDKs. Their hooks mark requests, which are then guarded in the HTTP library."""
