"""Output for people: terminal tables, Markdown and plots."""
