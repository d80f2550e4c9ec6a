"""What a user is handed: a run's page and folder, and tables of results."""
