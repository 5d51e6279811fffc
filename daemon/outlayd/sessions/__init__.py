"""Sessions: creating, prompting, steering, forking, deleting and recovering them."""
