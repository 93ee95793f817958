"""The web pages for people, and the JSON, badges and metrics for programs."""
