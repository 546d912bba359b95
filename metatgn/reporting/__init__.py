"""Runs and studies as documents: an HTML page, Markdown, CSV and plots."""
