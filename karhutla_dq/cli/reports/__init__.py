"""More of the commands under `report`."""
