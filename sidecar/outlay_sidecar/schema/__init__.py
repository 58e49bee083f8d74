"""What goes over `/v1`: the messages of agents, and the views that owners read."""
