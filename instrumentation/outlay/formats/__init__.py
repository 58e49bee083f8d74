"""A file per wire format: request to demand, reply to usage. `routes` finds the right one."""
