"""Find where a language model breaks on your own tasks, and do something about it."""
