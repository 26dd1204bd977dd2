"""The two collectors, which play environments and call the agent's update."""
