"""What is in a project that needs care: its repository, secrets and files that run unasked."""
