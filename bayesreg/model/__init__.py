"""What a model is: a family, and for each of its parameters a link and a sum of terms."""
