"""The one guarded place where tables become numbers."""
