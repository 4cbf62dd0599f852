"""What is asked of a posterior: estimates, checks, scores, evidence and comparison."""
