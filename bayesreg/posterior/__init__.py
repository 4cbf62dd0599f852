"""What is asked of a posterior: estimates, predictions, effects and scores."""
